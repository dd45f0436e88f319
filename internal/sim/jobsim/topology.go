package jobsim

import (
	"fmt"

	"github.com/tidwall/gjson"

	"github.com/dunlin-faas/dunlin/internal/control/jobmodel"
)

// readTopology lists the nodes, each of the given size, in file order. If pooled, each rack is one node.
func readTopology(path string, size jobmodel.Resources, pooled bool) (names []string, nodes []jobmodel.Resources, err error) {
	seen := map[string]bool{}
	err = eachObject(path, func(o object) error {
		rack, err := o.text("rack")
		if err != nil {
			return fmt.Errorf("%w; a topology has one object for each rack", err)
		}
		items, err := o.list("nodes")
		if err != nil {
			return fmt.Errorf("rack %.40q: %w", rack, err)
		}
		for i, item := range items {
			name, err := nodeName(item)
			switch {
			case err != nil:
				return fmt.Errorf("rack %.40q, node %d: %w", rack, i+1, err)
			case seen[name]:
				return fmt.Errorf("rack %.40q: the node %.40q is listed twice", rack, name)
			case len(seen) == maxNodes:
				return fmt.Errorf("rack %.40q takes the topology past %d nodes", rack, maxNodes)
			}
			if seen[name] = true; !pooled {
				names, nodes = append(names, name), append(nodes, size)
			}
		}
		if n := int64(len(items)); pooled && n > 0 {
			names, nodes = append(names, rack), append(nodes, jobmodel.Resources{MB: n * size.MB, Cores: n * size.Cores})
		}
		return nil
	})
	if err == nil && len(nodes) == 0 {
		err = fmt.Errorf("%s: the topology has no nodes", path)
	}
	return names, nodes, err
}

func nodeName(v gjson.Result) (string, error) {
	o, err := parseObject(v)
	if err != nil {
		return "", err
	}
	return o.text("node")
}
