package placement

import "time"

// Node is a live node as it reported itself.
type Node struct {
	ID string
	// Name stands for the node in reasons. It defaults to ID.
	Name   string
	Arch   string
	Labels map[string]string
	Docker bool
	// NoCommands says that it cannot keep commands apart, and so takes none.
	NoCommands bool
	// Cordoned nodes take nothing new and are emptied.
	Cordoned bool
	// Free is net of all instances, and negative on an overdrawn node.
	Free int64
	// LowWater is the free memory below which instances are moved away.
	LowWater int64
	// Cores is what its instances may use together, and IdleCores what of that is unused.
	Cores, IdleCores float64
	// GPUs are those that work.
	GPUs []GPU
	// Instances are those of every app.
	Instances []Instance
}

// State is what an instance is doing.
type State string

// The states of an instance.
const (
	StateStarting  State = "starting"
	StateReady     State = "ready"
	StateFailed    State = "failed" // its node keeps restarting it
	StateCold      State = "cold"   // no process; its node starts it on the first call
	StatePaused    State = "paused"
	StateMigrating State = "migrating"
	StateStopping  State = "stopping" // takes no calls, but still holds its memory
)

// Instance is one copy of a function on a node.
type Instance struct {
	ID       string
	App      string
	Function string
	Revision string
	State    State
	// Memory is what the node's ledger charges for it.
	Memory   int64
	InFlight int
	// Of two copies of a stateful function, the one with the higher Epoch has the state.
	// One without an Epoch, as on a node of the first release, counts for less, and then
	// the older survives. Age must therefore carry over a migration.
	Epoch uint64
	Age   time.Duration
	// GPU is the ID of its device, if it has one, and GPUMemory what it holds there.
	GPU       string
	GPUMemory int64
}

// App is the goal for one app.
type App struct {
	Name string
	// Status defaults to Running.
	Status    Status
	Functions []Function
}

// Function is the goal for one function.
type Function struct {
	Name string
	// Revision is compared for equality only.
	Revision string
	Memory   int64
	// Replicas is how many instances are wanted. Zero without Cold means none.
	Replicas int
	// Cold asks for one placeholder in place of Replicas. A stateful function
	// would lose its state that way, so it keeps one running instance.
	Cold bool
	// Archs lists the architectures it runs on; empty means all.
	Archs []string
	// Labels must all be on the node, with these values.
	Labels   map[string]string
	Docker   bool
	Command  bool // it runs as a process of the node's
	Stateful bool
	// GPUMemory, unless zero, is what an instance needs on one device. With
	// GPUOptional it can do without, and only prefers a node that has such room.
	GPUMemory   int64
	GPUOptional bool
	// Canary, if set, is another revision of a stateless function that runs beside this
	// one, on its nodes if they have room. Neither replaces the other.
	Canary *Function
	// Withdrawn is a revision whose instances go as soon as this one has any that is ready.
	Withdrawn string
}

func (f *Function) wanted() int {
	if f.Cold {
		return 1
	}
	return f.Replicas
}

// revisions lists the function, and its canary if it has one.
func (f *Function) revisions() []*Function {
	if f.Canary == nil || f.Stateful || f.Canary.Revision == f.Revision {
		return []*Function{f}
	}
	return []*Function{f, f.Canary}
}

// at returns the canary for its revision, and otherwise the function, which may be nil.
func (f *Function) at(revision string) *Function {
	if f != nil && f.Canary != nil && f.Canary.Revision == revision {
		all := f.revisions()
		return all[len(all)-1]
	}
	return f
}

// shares reports whether a node may run several instances of one revision. A node queues
// a function's calls for one GPU only.
func (f *Function) shares() bool { return !f.Stateful && f.GPUMemory == 0 }

// Kind is what an action does.
type Kind string

// The kinds of action, in the order in which a round applies them.
const (
	Kill    Kind = "kill"
	Sleep   Kind = "sleep" // stop the process, and keep the instance as a cold placeholder
	Pause   Kind = "pause"
	Resume  Kind = "resume"
	Migrate Kind = "migrate"
	Wake    Kind = "wake" // start a placeholder's process
	Run     Kind = "run"
)

// Action is one thing to ask of a node.
type Action struct {
	Kind     Kind
	Function string
	// Instance is empty when Plan asks for a run: the caller makes a globally
	// unique ID.
	Instance string
	// Node is where the instance is, or for a run where it is to be.
	Node string
	// To is a migration's target. In an update it may equal Node.
	To string
	// Revision is the one to start for a run or a migration, and otherwise the
	// instance's own.
	Revision string
	// Cold makes a run create a placeholder and no process.
	Cold   bool
	Reason string
}

// Pending reports instances that cannot be started or moved now.
type Pending struct {
	Function string
	Count    int
	Reason   string
	// Transient says that the obstacle is an instance that is stopping, so a
	// later round gets further without anyone's help.
	Transient bool
}

// Result is what to do, in order, and what cannot be done.
type Result struct {
	Actions []Action
	Pending []Pending
}
