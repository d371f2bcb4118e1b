// Package subproc runs this program again as a helper process, and exchanges typed
// messages with it. Work goes to a helper if it can crash or hang, as a GPU driver
// can, or if it needs a process of its own.
//
// Declare each [Helper] once, and call its Serve at the start of main and of TestMain.
// The parent gets a [Child] from Start, and the helper gets a [Parent] from Serve.
//
// A helper's first argument is its name after two underscores. Requests arrive on
// its standard input, and responses leave on descriptor 3, each as a line of JSON.
// So whatever it prints, as NCCL does on stdout, stays out of the responses. The end
// of its standard input tells it that its parent has gone.
//
// Strings in messages must be UTF-8. [Parent.SendData] carries any bytes.
package subproc

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/allsum-go/allsum/internal/wire"
)

const (
	responseFD        = 3        // the descriptors of Options.Files follow it
	maxRequest        = 64 << 20 // bytes
	maxUnreadRequests = 16
)

// A message is the line of a response. DataSize raw bytes follow that line.
type message[Response any] struct {
	Response Response
	DataSize int `json:",omitempty"`
	data     []byte
}

// A Helper is one kind of helper process, with the types of its messages.
type Helper[Request, Response any] struct {
	Name string
	// CleansUp is for a helper that has work to do after its parent has gone. It
	// learns of that from [Parent.Receive]. Any other helper exits at once, whatever
	// it is doing.
	CleansUp bool

	served bool // this program has called Serve
}

// StartedAs reports whether this process is the helper with this name.
func StartedAs(name string) bool { return len(os.Args) > 1 && os.Args[1] == "__"+name }

// Serve returns at once, unless this process was started as the helper. Then it
// calls main and exits: with 0, or with 1 after printing main's error.
func (h *Helper[Request, Response]) Serve(main func(*Parent[Request, Response]) error) {
	h.served = true
	if !StartedAs(h.Name) {
		return
	}
	syscall.CloseOnExec(responseFD)
	// With the parent gone, a write to stdout or stderr must fail, and not end the process.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	p := &Parent[Request, Response]{requests: make(chan Request, maxUnreadRequests), responses: os.NewFile(responseFD, "responses")}
	go func() {
		p.readRequests()
		if !h.CleansUp {
			os.Exit(1)
		}
		close(p.requests)
	}()
	if err := main(p); err != nil {
		fmt.Fprintf(os.Stderr, "allsum %s: %v\n", h.Name, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Relay returns a command that runs the helper with this process's standard input
// and output as its requests and responses. It is the far end of a [Remote].
func (h *Helper[Request, Response]) Relay() *exec.Cmd {
	return h.command(os.Stderr, []*os.File{os.Stdout})
}

// command gives the helper this process's standard input, and files from descriptor 3 on.
func (h *Helper[Request, Response]) command(output io.Writer, files []*os.File) *exec.Cmd {
	self, err := os.Executable()
	return &exec.Cmd{
		Path: self, Args: []string{self, "__" + h.Name}, Err: err, // Start returns Err
		Stdin: os.Stdin, Stdout: output, Stderr: output, ExtraFiles: files, WaitDelay: time.Second,
	}
}

// A Parent is a helper's connection to the process that started it.
type Parent[Request, Response any] struct {
	requests chan Request
	readErr  error // set before requests is closed

	writing   sync.Mutex
	responses *os.File
}

func (p *Parent[Request, Response]) readRequests() {
	lines := wire.NewReader[Request](os.Stdin, maxRequest)
	for {
		request, err := lines.Read()
		if err != nil {
			p.readErr = err
			return
		}
		p.requests <- request
	}
}

// Receive waits for the next request. Only a helper that cleans up ever gets an
// error, which is io.EOF if the parent has gone. A helper that leaves more than 16
// requests unread does not notice when that happens.
func (p *Parent[Request, Response]) Receive() (Request, error) {
	request, ok := <-p.requests
	if !ok {
		return request, p.readErr
	}
	return request, nil
}

// Send sends a response, and waits while the parent is slow to read. It is safe
// from any goroutine.
func (p *Parent[Request, Response]) Send(response Response) error { return p.SendData(response, nil) }

// SendData sends a response and some bytes, for [Child.ReceiveData]. The bytes follow
// the response's line as they are, which costs far less than encoding them as JSON.
func (p *Parent[Request, Response]) SendData(response Response, data []byte) error {
	line, err := wire.EncodeLine(message[Response]{Response: response, DataSize: len(data)})
	if err != nil {
		return err
	}
	p.writing.Lock()
	defer p.writing.Unlock()
	if _, err := p.responses.Write(line); err != nil || len(data) == 0 {
		return err
	}
	_, err = p.responses.Write(data)
	return err
}

// File returns one of the files in [Options.Files]. Programs that the helper starts
// do not inherit it.
func (p *Parent[Request, Response]) File(index int) *os.File {
	fd := responseFD + 1 + index
	syscall.CloseOnExec(fd)
	return os.NewFile(uintptr(fd), "inherited")
}
