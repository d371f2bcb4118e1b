// Package store is a client and a server of PyTorch's TCPStore, the key-value
// store through which the ranks of a job find each other.
//
// Either side works with PyTorch's other side, from PyTorch 2.3 on. An older
// PyTorch server closes the connection on an operation that it lacks: Ping came
// with 2.5, queues with 2.8, ListKeys with 2.10 and Barrier with 2.12 at the latest.
//
// The protocol has no authentication and no encryption: whoever reaches a server
// can read and change all that it holds. It has no error replies either. A server
// refuses a request, such as an Add on a value that is no number or a Set that
// would overfill the store, by closing the connection.
package store

import "errors"

// Limits, which both sides check before they take memory. The first three are
// those of PyTorch's server.
const (
	MaxKeyLen      = 8 << 10  // bytes in a key, counting the "/" that a client puts first
	MaxValueLen    = 8 << 20  // bytes in a value, also after Append
	MaxRequestKeys = 1 << 17  // keys in one request
	MaxRequestLen  = 64 << 20 // bytes of keys and values in one request
	MaxStoreLen    = 1 << 30  // bytes in a server, with 128 added for each key and queued value
)

// Limits on what a server's clients cost it together. It hangs up on the one that passes them.
const (
	MaxClients    = 1 << 18
	MaxPendingLen = 1 << 30 // bytes of requests that are being read, waited on or answered, with 128 added for each key
)

// entryCost is what a key or a queued value counts besides its bytes, so that
// MaxStoreLen also limits their number.
const entryCost = 128

var (
	// ErrNotStore means that something accepted the connection, and did not answer as a store does.
	ErrNotStore = errors.New("the listener is not a store")

	// ErrBroken means that a client's connection is lost or closed. All its later calls fail too.
	ErrBroken = errors.New("connection broken")

	// ErrTooLarge means that a request or a reply is past one of the limits.
	// A client does not send such a request, and stays usable.
	ErrTooLarge = errors.New("too large")
)
