package hook

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/cmd/allsum/internal/procinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/judge"
	"github.com/allsum-go/allsum/internal/awake"
)

const (
	answerTimeout = 250 * time.Millisecond // for the hook's thread, which needs the GIL
	dumpTimeout   = 1500 * time.Millisecond
	stackSignal   = 61       // as in connection.py
	maxFileBytes  = 64 << 20 // of a dump, and of what is read of the events at once
)

// A process is a Python interpreter whose hook has connected.
type process struct {
	rank, pid             int
	conn                  *net.UnixConn
	notes, events, stacks *os.File
	server                string      // the socket of PyTorch's server
	answers               chan string // from the hook's thread; closed when the process has ended

	// What its events have said.
	eventBytes  int64
	thread      int             // the hook's own, if that can take stackSignal
	served      map[string]bool // the backends whose record the server gives
	world       *creation       // its last default group
	problem     string          // why its calls are seen only in part
	handling    string          // see judge.Rank
	failure     *judge.Error
	finished    bool          // it has written its last record, and is exiting
	jobs        []*backendJob // that it has not left
	usesBackend bool          // it has had one of those

	ended       bool
	askedAt     time.Time      // for an answer that has not come yet
	counters    string         // its last answer
	idle        time.Duration  // since it last made progress
	threads     []judge.Thread // from the last poll, if that asked for them
	function    string         // of torch.distributed, that it is blocked in
	dumpedAt    string         // the counters before the last dump
	failedDumps int            // in a row
	noteReader  noteReader
	calls       *callLog
}

// acceptProcess reads the first message of a hook: its rank, and its files.
func acceptProcess(conn *net.UnixConn) (*process, error) {
	const files = 3
	text, control := make([]byte, 32), make([]byte, unix.CmsgSpace(4*files))
	n, controlBytes, _, _, err := conn.ReadMsgUnix(text, control)
	if err != nil {
		return nil, err
	}
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(control[:controlBytes]); len(messages) == 1 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	if len(fds) != files { // as when this process has too many open
		for _, fd := range fds {
			unix.Close(fd)
		}
		return nil, fmt.Errorf("got %d files, want %d", len(fds), files)
	}
	p := &process{
		conn: conn, answers: make(chan string, 1), served: map[string]bool{}, calls: newCallLog(),
		notes: os.NewFile(uintptr(fds[0]), "notes"), events: os.NewFile(uintptr(fds[1]), "events"), stacks: os.NewFile(uintptr(fds[2]), "stacks"),
	}
	p.noteReader.file = p.notes
	p.rank, err = strconv.Atoi(string(bytes.TrimSpace(text[:n])))
	p.pid, _ = procinfo.Peer(conn)
	go func() {
		defer close(p.answers)
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			select {
			case p.answers <- lines.Text():
			default: // it was not asked
			}
		}
	}()
	return p, err
}

func (p *process) close() {
	p.conn.Close()
	p.notes.Close()
	p.events.Close()
	p.stacks.Close()
}

// poll finds out whether the process has made progress in the time that has elapsed.
// While it has not, or if wanted, it also gets the stacks.
func (p *process) poll(elapsed time.Duration, wantStacks bool) {
	before := p.counters
	p.ask("c")
	p.readStacks() // to drop those of a request that was answered late
	p.readEvents()
	moved := p.pollBackend(elapsed) || p.counters != before
	if p.answered() && (wantStacks || !moved) {
		p.ask("s")
	}
	p.readStacks()
	p.readEvents()
	// Without an answer, nothing shows that the process has left its function.
	if function := p.blockedIn(); p.answered() && function != p.function {
		p.function = function
		moved = true
	}
	p.idle += elapsed
	if moved {
		p.idle = 0
	}
}

func (p *process) answered() bool { return p.askedAt.IsZero() }

// blockedIn returns the function of torch.distributed that the last stacks show, or "".
func (p *process) blockedIn() string {
	if len(p.threads) == 0 || p.ended {
		return ""
	}
	return p.threads[0].BlockedIn()
}

// ask sends a request to the hook's thread, unless that still owes an answer, and waits briefly.
func (p *process) ask(request string) {
	if p.answered() {
		p.askedAt = time.Now()
		_, _ = io.WriteString(p.conn, request) // if that fails, the answers end
	}
	select {
	case answer, open := <-p.answers:
		p.askedAt = time.Time{}
		p.ended = !open
		p.counters = cmp.Or(answer, p.counters)
	case <-time.After(max(time.Until(p.askedAt.Add(answerTimeout)), time.Millisecond)):
	}
}

// holdsGIL reports whether the hook's thread has been waiting for the GIL for a while. A
// thread that merely gets no CPU is never asleep.
func (p *process) holdsGIL() bool {
	const patience = 750 * time.Millisecond
	return !p.answered() && awake.Since(p.askedAt) > patience && !p.finished && procinfo.ThreadSleeps(p.pid, p.thread)
}

// signalForStacks gets the stacks without the GIL. That is safe only while they cannot change.
func (p *process) signalForStacks() {
	if procinfo.Catches(p.pid, stackSignal) && procinfo.SignalThread(p.pid, p.thread, stackSignal) == nil {
		time.Sleep(50 * time.Millisecond)
		p.readStacks()
	}
}

// readStacks takes the stacks that were written since the last call, or at a crash.
func (p *process) readStacks() {
	text, _ := io.ReadAll(io.NewSectionReader(p.stacks, 0, maxFileBytes))
	p.threads = parseStacks(string(text))
	if !bytes.Contains(text, []byte(crashMark)) || p.answered() && !p.ended {
		_ = p.stacks.Truncate(0) // it is in memory
	}
}
