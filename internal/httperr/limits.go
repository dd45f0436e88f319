package httperr

// SlowClient is the slug, under status 408, for a request whose body stopped arriving.
const SlowClient = "slow_client"
