// Package placement decides where an app's instances run, and how many.
//
// No plan is stored. The node that [Owner] names for an app works in rounds:
//
//  1. Ask every live node for its status. A node that is left out counts as
//     gone, and its instances are replaced.
//  2. Feed each function's [Scaler], and call [Plan].
//  3. Apply the actions in order. The target has the last word on its memory
//     (see [Ledger]) and may refuse. Back off before repeating a round whose
//     action failed, because the same view yields the same action.
//  4. Start another round once those calls have returned and something has
//     changed.
//
// Plan takes one step from what is observed towards the goal, so any node can
// take over at any point. Its result does not depend on the order of nodes,
// instances or functions.
//
// Memory is in bytes. Nothing here does I/O, reads a clock or takes a lock.
package placement
