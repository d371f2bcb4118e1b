package wire

import "io"

// A Lobby serves the accept loops that do not use Serve.
type Lobby struct{ pending *pendingConns }

// New returns an empty Lobby.
func New() *Lobby { return &Lobby{newPendingConns(pendingLimit())} }

// Enter registers a pending connection.
func (l *Lobby) Enter(conn io.Closer) (keep func() bool) { return l.pending.add(conn) }
