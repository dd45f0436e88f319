package adminapi

// CoresPath serves [Cores].
const CoresPath = "/system/cores"

// What decides an instance's quota, as in [InstanceCores.State].
const (
	CoresControlled = "controlled" // its SLA
	CoresLimited    = "limited"    // it misses its SLA, and can have no more
	CoresResting    = "resting"    // it is at its minimum until the next call
	CoresFixed      = "fixed"      // its cores.max
	CoresFree       = "free"       // it has no quota
	CoresStarting   = "starting"   // it has none until it is ready
	CoresUnenforced = "unenforced" // it should have one, but that cannot be set
	CoresRemote     = "remote"     // it is behind a URL
)

// Cores is one node's CPU, and what its instances have of it.
type Cores struct {
	Node string `json:"node"`
	Law  string `json:"law"`
	// Machine is what the node may use, Budget what the controller shares out, and
	// Allocated the part of that in use, all in cores.
	Machine   float64         `json:"machine"`
	Budget    float64         `json:"budget"`
	Allocated float64         `json:"allocated"`
	Instances []InstanceCores `json:"instances"`
}

// Concurrency is an instance's limit, its calls, and its part of the function's queue.
type Concurrency struct {
	Limit
	Running int `json:"running"`
	Queued  int `json:"queued"`
}

// InstanceCores is one instance. Rates and means are of the last few seconds.
type InstanceCores struct {
	Function string `json:"function"`
	// Instance is its ID, which for a configured function is the name.
	Instance string `json:"instance"`
	State    string `json:"state"`
	// Quota is what the kernel or Docker confirmed, or 0 for none. Limit is the most
	// that it could become now.
	Quota float64 `json:"quota"`
	Limit float64 `json:"limit"`
	Used  float64 `json:"used"`
	// Throttled is the seconds in each second that the quota held it back, added up
	// over the CPUs.
	Throttled      float64 `json:"throttled"`
	CallsPerSecond float64 `json:"calls_per_second"`
	MeanMS         float64 `json:"mean_ms"`
	// TailMS is the Percentile of its latest response times.
	Percentile float64 `json:"percentile"`
	TailMS     float64 `json:"tail_ms"`
	SLAMS      float64 `json:"sla_ms"`
	// These three only grow while the instance lives. QuotaSeconds is the quota
	// added up over time, in core-seconds.
	CPUSeconds       float64 `json:"cpu_seconds"`
	ThrottledSeconds float64 `json:"throttled_seconds"`
	QuotaSeconds     float64 `json:"quota_seconds"`
	// Concurrency is set for an instance that takes new calls.
	Concurrency *Concurrency `json:"concurrency,omitempty"`
	// Problem says why the quota could not be set.
	Problem string `json:"problem,omitempty"`
}
