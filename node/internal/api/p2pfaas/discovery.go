package p2pfaas

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"time"
)

func (d *Dialect) discoveryRoutes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", greeting("Dunlin, speaking as P2PFaaS discovery v"+discoveryVersion))
	mux.Handle("GET /list", route(d.list))
	mux.Handle("GET /configuration", route(d.describeMachine))
	mux.Handle("POST /configuration", d.changing(d.merging(editMachine, d.applyMachine)))
	mux.Handle("GET /reset", d.changing(d.forgetPeers))
	return mux
}

// machine is discovery's configuration. The node's own stands in for what is empty.
type machine struct {
	IP    string   `json:"machine_ip"`
	ID    string   `json:"machine_id"`
	Group string   `json:"machine_group_name"`
	Seeds []string `json:"init_servers"`
}

const maxName, maxSeed, maxSeeds = 64, 261, 512

var seedForm = regexp.MustCompile(`^[A-Za-z0-9._:%\[\]-]+$`)

func (m machine) check() error {
	err := within("the length of init_servers", len(m.Seeds), 0, maxSeeds)
	for _, field := range []struct {
		key, text string
		limit     int
	}{{"machine_ip", m.IP, maxHost}, {"machine_id", m.ID, maxName}, {"machine_group_name", m.Group, maxName}} {
		if bad := checkText(field.text, field.limit); bad != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", field.key, bad))
		}
	}
	if i := slices.IndexFunc(m.Seeds, func(seed string) bool { return len(seed) > maxSeed || !seedForm.MatchString(seed) }); i >= 0 {
		err = errors.Join(err, fmt.Errorf("init_servers: %.80q is not a host, or a host and its gossip port", m.Seeds[i]))
	}
	return err
}

func editMachine(body []byte, s *settings) error {
	s.Machine.Seeds = slices.Clone(s.Machine.Seeds) // Decoding would write into the old list.
	if err := merge(body, &s.Machine); err != nil {
		return err
	}
	// Set-up scripts split an empty variable into one empty address.
	s.Machine.Seeds = slices.DeleteFunc(s.Machine.Seeds, func(seed string) bool { return seed == "" })
	return coded(codeMalformed, s.Machine.check())
}

// applyMachine takes a bare host to gossip on the same port as this node.
func (d *Dialect) applyMachine() error {
	_, port, _ := net.SplitHostPort(d.Cluster.Self().GossipAddr) // It is always host:port.
	seeds := slices.Clone(d.settings.Machine.Seeds)
	for i, seed := range seeds {
		_, notIP := netip.ParseAddr(seed)
		if _, _, noPort := net.SplitHostPort(seed); notIP == nil || noPort != nil {
			seeds[i] = net.JoinHostPort(seed, port)
		}
	}
	if err := d.Cluster.SetSeeds(seeds); err != nil {
		return err
	}
	return d.Cluster.SetAlias(d.settings.Machine.ID)
}

func (d *Dialect) describeMachine(w http.ResponseWriter, _ *http.Request) error {
	m, self := d.current().Machine, d.Cluster.Self()
	m.IP, m.ID = cmp.Or(m.IP, addressOf(self)), nameOf(self)
	if m.Seeds == nil {
		m.Seeds = []string{}
		_, port, _ := net.SplitHostPort(self.GossipAddr)
		for _, seed := range d.Config.Join {
			if host, its, _ := net.SplitHostPort(seed); its == port {
				seed = host
			}
			m.Seeds = append(m.Seeds, seed)
		}
	}
	return writeJSON(w, http.StatusOK, m)
}

// forgetPeers cannot drop a live member, which gossip would bring straight back.
// It drops the posted seeds and the peers' action numbers.
func (d *Dialect) forgetPeers(http.ResponseWriter, *http.Request) error {
	err := d.change(func(s *settings) error {
		s.Machine.Seeds = nil
		return nil
	}, d.applyMachine)
	if err == nil {
		d.coach.locked(func() { d.coach.roster = nil })
		d.coach.save()
	}
	return err
}

// listed is a live peer. Clients count the word "alive" in the list, so it holds
// no text that anybody chose.
type listed struct {
	Number     int     `json:"_id"`
	IP         string  `json:"ip"`
	Name       string  `json:"name"`
	Group      string  `json:"group_name"`
	Ping       float64 `json:"ping"`
	LastUpdate int64   `json:"last_update"`
	Alive      bool    `json:"alive"`
	DeadPolls  int     `json:"dead_polls"`
}

// list is in the order of the peers' actions: that of entry _id is _id+2.
func (d *Dialect) list(w http.ResponseWriter, _ *http.Request) error {
	var numbered roster
	d.coach.locked(func() { numbered = d.coach.roster })
	peers := d.Cluster.Peers()
	numbered = numbered.with(peers)
	items := make([]listed, len(peers))
	for i, m := range peers {
		items[i] = listed{
			Number: slices.Index(numbered, m.ID) + 1, IP: addressOf(m), Name: addressOf(m),
			Ping: d.Peers.Describe(m).RTTMS / 1000, LastUpdate: time.Now().Unix(), Alive: true,
		}
	}
	slices.SortFunc(items, func(a, b listed) int { return cmp.Compare(a.Number, b.Number) })
	m := d.current().Machine
	address := cmp.Or(m.IP, addressOf(d.Cluster.Self()))
	w.Header().Set("P2pfaas-Machine-Ip", address)
	w.Header().Set("P2pfaas-Machine-Name", address)
	w.Header().Set("P2pfaas-Machine-Group-Name", m.Group)
	return writeJSON(w, http.StatusOK, items)
}
