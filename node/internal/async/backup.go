package async

import (
	"go.etcd.io/bbolt"

	"github.com/dunlin-faas/dunlin/internal/datadir"
)

// Snapshot implements datadir.Store.
func (v server) Snapshot(stage *datadir.Stage) error {
	db := v.s.store.db
	return db.View(func(tx *bbolt.Tx) error { return stage.Copy(db.Path(), tx) })
}
