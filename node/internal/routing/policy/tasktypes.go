package policy

import (
	"slices"
	"strconv"

	"github.com/dunlin-faas/dunlin/internal/spec/config"
	"github.com/dunlin-faas/dunlin/scheduler"
)

// Configured returns the task types that a node starts with.
func Configured(cfg config.Node) (types []scheduler.TaskType) {
	for _, t := range cfg.TaskTypes {
		types = append(types, scheduler.TaskType{Name: t.Name, Weight: t.Weight, RejectLate: t.Late == config.LateReject})
	}
	return types
}

// Types lists the task types, with those that have been declared since the start.
func (s *Switch) Types() []config.TaskType {
	types := slices.Clone(s.o.Node.TaskTypes)
	s.o.Lock.Lock()
	defer s.o.Lock.Unlock()
	for _, declared := range s.types[len(types):] {
		types = append(types, config.TaskType{Name: declared.Name})
	}
	return types
}

// DeclareTypes adds task types without deadlines until there are at least n, which
// must not exceed [config.MaxTaskTypes]. They last until the node stops. After an
// error nothing has changed.
func (s *Switch) DeclareTypes(n int) (err error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	had := len(s.types)
	if n <= had {
		return nil
	}
	types := slices.Clone(s.types)
	for len(types) < n {
		name := "type-" + strconv.Itoa(len(types))
		for slices.ContainsFunc(types, func(t scheduler.TaskType) bool { return t.Name == name }) {
			name += "_"
		}
		types = append(types, scheduler.TaskType{Name: name, Weight: 1})
	}

	// A plug-in is told the types when it is greeted, so it gets a new session.
	old, next := s.routing, s.routing
	if old.learner != nil {
		next.learner, err = s.dialPlugin(old.Learner, false, types)
	}
	if err == nil && old.shadow != nil && old.shadow.client != nil {
		next.shadow, err = s.newShadow(old.Shadow, types)
	}
	if err != nil {
		next.closeExcept(&old)
		return err
	}
	s.o.Lock.Lock()
	s.routing, s.types = next, types
	s.o.Scheduler.AddTypes(types[had:]...)
	s.o.Declared(types)
	s.o.Lock.Unlock()
	old.closeExcept(&next)
	return nil
}
