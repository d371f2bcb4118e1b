package tcp

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A Sleeper sleeps on an Endpoint's sockets while other goroutines go on using them. Only
// its Sleep may be called at the same time as other methods of either.
type Sleeper struct {
	local    *Endpoint
	polls    []unix.PollFd
	from, to *os.File // a byte in this pipe ends the sleep
	oneByte  [1]byte
}

// NewSleeper returns a Sleeper, which must be closed.
func (e *Endpoint) NewSleeper() (*Sleeper, error) {
	from, to, err := os.Pipe()
	if errors.Is(err, unix.EMFILE) {
		return nil, e.mesh.DescriptorError()
	} else if err != nil {
		return nil, err
	}
	return &Sleeper{local: e, from: from, to: to}, nil
}

// Watch makes the sockets that blocked this round those that Sleep waits for.
func (s *Sleeper) Watch() {
	s.polls = append(s.polls[:0], s.local.polls...)
	s.polls = append(s.polls, unix.PollFd{Fd: int32(s.from.Fd()), Events: unix.POLLIN})
}

// Sleep waits until one of those sockets is ready, until Wake, or until the timeout.
func (s *Sleeper) Sleep(timeout time.Duration) { poll(s.polls, timeout) }

// Wake ends a Sleep, and all later ones until Reset.
func (s *Sleeper) Wake() { _, _ = s.to.Write(s.oneByte[:]) } // both ends are open, so it cannot fail

// Reset undoes one Wake.
func (s *Sleeper) Reset() { _, _ = s.from.Read(s.oneByte[:]) }

// Close frees the Sleeper.
func (s *Sleeper) Close() {
	s.from.Close()
	s.to.Close()
}
