// Package pluginclient owns the node's end of the gRPC policy API. The plug-in's
// end is learner/plugin.
//
// A [Client] asks a plug-in on behalf of one node. Whatever the plug-in does,
// each question ends within the timeout, with a choice that is safe to apply or
// with an error; the caller then decides by other means, and closes the client
// when it is done.
//
// [Check] tests whether a plug-in keeps to the API.
package pluginclient
