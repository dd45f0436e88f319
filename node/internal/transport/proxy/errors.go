package proxy

import "errors"

// Kind says how a call failed, and so what its caller may do next.
type Kind int

const (
	// NotStarted means that the upstream provably never saw the call. The
	// request is still replayable.
	NotStarted Kind = iota + 1
	// Broken means that the upstream failed after the call may have started.
	Broken
	// Timeout means that the cut-off passed.
	Timeout
	// ClientGone means that the client left or its context was cancelled.
	ClientGone
	// TooLarge means that the request body is over the limit.
	TooLarge
	// BadBody means that the client's body is malformed.
	BadBody
	// NoRoom means that the spool cannot take the body.
	NoRoom
)

func (k Kind) String() string {
	switch k {
	case NotStarted:
		return "upstream not reached"
	case Broken:
		return "upstream broke"
	case Timeout:
		return "timed out"
	case ClientGone:
		return "client left"
	case TooLarge:
		return "request body too large"
	case BadBody:
		return "bad request body"
	case NoRoom:
		return "no room for a body of unknown length"
	}
	return "no failure"
}

type failure struct {
	kind  Kind
	cause error
}

func (f *failure) Error() string { return f.kind.String() + ": " + f.cause.Error() }
func (f *failure) Unwrap() error { return f.cause }

// KindOf classifies an error from this package. It is zero for nil, and Broken
// for a foreign error, about which nothing is proven.
func KindOf(err error) Kind {
	if err == nil {
		return 0
	}
	if f, ok := errors.AsType[*failure](err); ok {
		return f.kind
	}
	return Broken
}

// ErrOverSpool is in the [TooLarge] error of a body that an empty spool could not hold.
var ErrOverSpool = errors.New("it is larger than the spool")

var (
	errPoolClosed      = errors.New("its connection pool was closed")
	errSpent           = errors.New("the request body was already sent elsewhere")
	errCutoff          = errors.New("the call's time limit passed")
	errClosedWhileIdle = errors.New("connection closed while idle")
	errNoReply         = errors.New("connection closed without a reply")
	errCutShort        = errors.New("connection closed in the middle of the reply")
)
