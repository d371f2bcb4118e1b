package launch

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/launch/procgroup"
	"github.com/allsum-go/allsum/cmd/allsum/internal/subproc"
	"github.com/allsum-go/allsum/internal/awake"
)

// Agent returns at once, unless [Run] started this process as an agent or as one of
// its helpers: then it does that work, and exits. Call it first in main, or in TestMain.
// It calls count only if the job's Procs ask for GPUs.
func Agent(count func() (int, error)) {
	serveCounter(count)
	agentHelper.Serve(runAgent)
	if !subproc.StartedAs("guard") {
		return
	}
	if err := runGuard(); err != nil {
		fmt.Fprintln(os.Stderr, "allsum agent:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// runGuard is what bootstrap.sh starts. It is the parent of an agent behind ssh. If
// that agent is killed, no launcher is there to end its ranks, so the guard does.
func runGuard() error {
	if len(os.Args) < 3 { // a launcher of protocol 1 passes no "json", and could not read an event
		return fmt.Errorf("this allsum speaks launch protocol %d, and the launcher 1", protocol)
	}
	signals := make(chan os.Signal, 4)
	notify(signals, defaultSignals...)
	return procgroup.Guard(agentHelper.Relay(), signals)
}

func runAgent(parent *subproc.Parent[request, event]) error {
	if err := parent.Send(event{Protocol: protocol}); err != nil {
		return err
	}
	first, err := parent.Receive()
	if err != nil || first.Assign == nil {
		return nil // the launcher gave up before the job began
	}
	n := &node{assignment: first.Assign.unquoted(), launcher: newLauncherConn(parent)}
	if n.Stdin {
		n.stdin = parent.File(0)
	} else if n.stdin, err = os.Open(os.DevNull); err != nil {
		return err
	}
	if n.Remote {
		_ = os.Chdir(n.Dir) // on a host without that directory, ranks start at home
	}
	if err := n.setVariables(); err != nil {
		return err
	}
	// A scheduler may signal every process of a job, or only this one.
	signals := make(chan os.Signal, 1)
	notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	notify(signals, n.Job.Signals...)
	go func() {
		sig := <-signals
		n.launcher.stop(interrupted(n.Host, sig.(syscall.Signal)))
	}()
	n.launcher.node.Store(int64(n.Job.NodeRank))
	n.noteOwnUserSignals()
	go n.launcher.readRequests(n.assignment)
	go n.launcher.writeEvents()
	if n.Listed {
		go n.launcher.sendHeartbeats(heartbeatInterval(n.Job.Silence))
	}

	outcome := n.run()
	n.launcher.send(event{Outcome: &outcome})
	<-n.launcher.open.Done()
	return nil
}

// A launcherConn is an agent's connection to its launcher.
type launcherConn struct {
	parent  *subproc.Parent[request, event]
	events  chan event
	stops   chan *Failure       // reasons to end the job
	signals chan syscall.Signal // user signals
	windows map[Stream]*window
	node    atomic.Int64    // this node's number, or OnArrival
	kill    <-chan struct{} // closed when ranks are to be killed without waiting
	open    context.Context // ends once the outcome is written, or after kill if the launcher has gone

	orderKill, markClosed context.CancelFunc

	deferred     sync.WaitGroup // the events of sendLater that are not sent yet
	lastDeferred chan struct{}  // closed when the last of them is
}

func newLauncherConn(parent *subproc.Parent[request, event]) *launcherConn {
	killed, orderKill := context.WithCancel(context.Background())
	l := &launcherConn{parent: parent, events: make(chan event, 16), stops: make(chan *Failure, 4)}
	l.signals = make(chan syscall.Signal, 4)
	l.windows = map[Stream]*window{Stdout: newWindow(), Stderr: newWindow()}
	l.kill, l.orderKill = killed.Done(), orderKill
	l.open, l.markClosed = context.WithCancel(context.Background())
	return l
}

// send waits while the launcher is slow to read, but not once it has gone.
func (l *launcherConn) send(e event) {
	select {
	case l.events <- e:
	case <-l.open.Done():
	}
}

// show sends a rank's output, and returns once its text is free to be used again.
func (l *launcherConn) show(o Output) {
	l.windows[o.Stream].reserve(len(o.Text))
	written := make(chan struct{})
	l.send(event{Output: o, written: written})
	select {
	case <-written:
	case <-l.open.Done():
	}
}

func (l *launcherConn) liftWindows(lifted bool) {
	for _, w := range l.windows {
		w.setLifted(lifted)
	}
}

func (l *launcherConn) notice(text string) { l.send(event{Notice: []byte(text)}) }

// sendLater is like send, but does not wait for a launcher that is suspended. Only one goroutine may call it.
func (l *launcherConn) sendLater(e event) {
	before, sent := l.lastDeferred, make(chan struct{})
	l.lastDeferred = sent
	l.deferred.Go(func() {
		defer close(sent)
		if before != nil {
			<-before
		}
		l.send(e)
	})
}

func (l *launcherConn) sendHeartbeats(interval time.Duration) {
	for l.open.Err() == nil {
		time.Sleep(interval)
		l.send(event{})
	}
}

func (l *launcherConn) stop(f *Failure) {
	select {
	case l.stops <- f:
	default: // earlier reasons are waiting
	}
}

func (l *launcherConn) writeEvents() {
	defer l.markClosed()
	for e := range l.events {
		_ = l.parent.SendData(e, e.Output.Text) // readRequests notices a dead launcher
		if e.written != nil {
			close(e.written)
		}
		if e.Outcome != nil {
			return
		}
	}
}

func (l *launcherConn) readRequests(part assignment) {
	lose := func(why string) {
		l.stop(nodeLost(int(l.node.Load()), part.Host, why))
		l.orderKill()
		l.markClosed()
	}
	// If the network drops packets, ssh stays open: only the silence shows it.
	onSilence := func() {
		if part.Remote {
			lose(fmt.Sprintf("it heard nothing from its launcher for %v", part.Job.Silence))
		}
	}
	for {
		stopWatchdog := awake.AfterFunc(part.Job.Silence, onSilence)
		r, err := l.parent.Receive()
		stopWatchdog()
		switch {
		case err != nil && part.Remote:
			lose("its ssh connection closed")
			return
		case err != nil:
			lose("its launcher was killed")
			return
		case r.Stop != nil:
			l.stop(r.Stop)
		case r.Kill:
			l.orderKill()
		case r.Signal != 0:
			select {
			case l.signals <- r.Signal:
			default: // no rank runs yet
			}
		case r.Shown != nil:
			for stream, w := range l.windows {
				w.confirm(r.Shown[stream])
			}
		}
	}
}
