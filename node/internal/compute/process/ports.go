package process

// FirstPort begins the range, up to 65535, from which servers get their ports.
const FirstPort = firstPort
