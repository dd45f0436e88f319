// Package fairshare keeps account of what tenants use, and says which of two is
// to be served first. A tenant is a user of a project, named "project/user".
//
// A [Ledger] belongs to one node, and is not safe for concurrent use. Its driver
// calls [Ledger.Charge] as work is done, sends [Ledger.Own] to the other nodes,
// and gives theirs to [Ledger.Recompute] a few times a second. Times are on any
// one clock that never goes back.
package fairshare
