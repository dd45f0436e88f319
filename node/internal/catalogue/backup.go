package catalogue

import (
	"go.etcd.io/bbolt"

	"github.com/dunlin-faas/dunlin/internal/datadir"
)

// Snapshot implements datadir.Store.
func (s server) Snapshot(stage *datadir.Stage) error {
	db := s.catalogue.disk.db
	return db.View(func(tx *bbolt.Tx) error { return stage.Copy(db.Path(), tx) })
}
