package subproc

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/allsum-go/allsum/internal/wire"
)

var (
	worker  = &Helper[string, string]{Name: "worker"}
	cleaner = &Helper[string, string]{Name: "cleaner", CleansUp: true}
)

const rawData = "\xff\n{\x00"

func TestMain(m *testing.M) {
	worker.Serve(work)
	cleaner.Serve(func(parent *Parent[string, string]) error {
		_, err := parent.Receive()
		return parent.Send(fmt.Sprint("cleaned up after ", err))
	})
	if StartedAs("relay") {
		fmt.Println("Welcome")
		if worker.Relay().Run() != nil {
			os.Exit(1)
		}
		os.Exit(0)
	}
	goleak.VerifyTestMain(m)
}

// work does what each request names.
func work(parent *Parent[string, string]) error {
	for {
		request, err := parent.Receive()
		switch request {
		case "print":
			fmt.Println(`{"Response":"from stdout"}`)
			err = parent.Send("printed" + os.Getenv("EXTRA"))
		case "data":
			err = parent.SendData("data", []byte(rawData))
		case "long line":
			err = parent.Send(strings.Repeat("x", 2<<20))
		case "long data":
			err = parent.SendData("", make([]byte, 2<<20))
		case "fail":
			err = errors.New("planned" + strings.Repeat(".", 1000))
		case "hang":
			time.Sleep(time.Hour)
		}
		if err != nil {
			return err
		}
	}
}

func start(t *testing.T, h *Helper[string, string], opts Options, requests ...string) *Child[string, string] {
	t.Helper()
	child, err := h.Start(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { child.Kill(time.Minute) })
	for _, request := range requests {
		child.Send(request)
	}
	return child
}

func expect(t *testing.T, child *Child[string, string], want, wantData string) {
	t.Helper()
	if got, data, err := child.ReceiveData(t.Context()); got != want || string(data) != wantData || err != nil {
		t.Errorf("got %q, %q, %v; want %q, %q", got, data, err, want, wantData)
	}
}

func expectExit(t *testing.T, child *Child[string, string], code int) (output string) {
	t.Helper()
	_, err := child.Receive(t.Context())
	exit, ok := errors.AsType[*ExitError](err)
	if !ok || exit.State.ExitCode() != code {
		t.Fatalf("got %v, want exit code %d", err, code)
	}
	return exit.Output
}

func TestPrintsStayOutOfResponses(t *testing.T) {
	var output bytes.Buffer
	child := start(t, worker, Options{Env: []string{"EXTRA=!"}, Output: &output}, "data", "print", "fail")
	expect(t, child, "data", rawData)
	expect(t, child, "printed!", "")
	first := expectExit(t, child, 1)
	const want = `{"Response":"from stdout"}` + "\nallsum worker: planned..."
	if !strings.HasPrefix(first, want) || len(first) != 400 || output.Len() < 1000 {
		t.Errorf("the error has %q, and the whole output is %q", first, &output)
	}
}

func TestLongResponseIsRefused(t *testing.T) {
	for _, request := range []string{"long line", "long data"} {
		if _, err := start(t, worker, Options{}, request).Receive(t.Context()); !errors.Is(err, wire.ErrTooLong) {
			t.Errorf("%s: got %v", request, err)
		}
		if _, err := start(t, worker, Options{MaxResponse: 3 << 20}, request).Receive(t.Context()); err != nil {
			t.Errorf("%s, with a higher limit: got %v", request, err)
		}
	}
}

func TestReceiveCanBeRepeatedAfterItsContextEnds(t *testing.T) {
	child := start(t, worker, Options{})
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if _, err := child.Receive(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	child.Send("print")
	expect(t, child, "printed", "")
}

func TestHelperEndsWithItsParent(t *testing.T) {
	hung := start(t, worker, Options{}, "hang")
	hung.stdin.Close()
	expectExit(t, hung, 1)

	tidy := start(t, cleaner, Options{})
	tidy.stdin.Close()
	expect(t, tidy, "cleaned up after EOF", "")
	expectExit(t, tidy, 0)
}

func TestStopKillsWhatDoesNotEnd(t *testing.T) {
	remote := &Remote{
		Command: exec.Command("sleep", "600"),
		Login:   func(_, stdout *os.File) (io.Reader, error) { return stdout, nil },
	}
	child := start(t, worker, Options{Remote: remote, NewSession: true})
	child.Stop(time.Millisecond)
	<-child.exited
	if _, err := child.Receive(t.Context()); err == nil {
		t.Error("a stopped helper responded")
	}
}

// An ssh stays while some process on the other host holds its standard error.
func TestHelperThatOutlivesItsResponsesIsKilled(t *testing.T) {
	remote := &Remote{
		Command: exec.Command("sh", "-c", "exec sleep 600 >&-"),
		Login:   func(_, stdout *os.File) (io.Reader, error) { return stdout, nil },
	}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	_, err := start(t, worker, Options{Remote: remote, NewSession: true}).Receive(ctx)
	if _, ok := errors.AsType[*ExitError](err); !ok {
		t.Errorf("got %v, want an ExitError", err)
	}
}

func TestRemoteHelper(t *testing.T) {
	loggedIn := make(chan struct{})
	login := func(_, stdout *os.File) (io.Reader, error) {
		defer close(loggedIn)
		stream := bufio.NewReader(stdout)
		_, err := stream.ReadString('\n')
		return stream, err
	}
	child := start(t, worker, Options{Remote: &Remote{exec.Command(os.Args[0], "__relay"), login}})
	<-loggedIn
	child.Send("print")
	child.Send("data")
	expect(t, child, "printed", "")
	expect(t, child, "data", rawData)
	child.Stop(time.Minute)
}

func TestHelperThatIsNotServedDoesNotStart(t *testing.T) {
	if _, err := (&Helper[int, int]{Name: "other"}).Start(Options{}); err == nil || !strings.Contains(err.Error(), "cannot run the helper") {
		t.Errorf("got %v", err)
	}
}

// FuzzResponses checks that a stream of any bytes comes to an end, within the limit.
func FuzzResponses(f *testing.F) {
	f.Add([]byte(`{"Response":"a","DataSize":2}` + "\n\n\n{}\n" + `{"DataSize":-1}` + "\n"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		const limit = 64
		responses := bufio.NewReaderSize(bytes.NewReader(stream), 16)
		for range len(stream) + 1 {
			m, err := readMessage[string](responses, limit)
			if err != nil {
				return
			}
			if len(m.data) > limit {
				t.Fatalf("read %d bytes of data", len(m.data))
			}
		}
		t.Error("there are more responses than bytes")
	})
}

func TestResponseThatIsCutShortIsAnEnd(t *testing.T) {
	for _, stream := range []string{`{"Response":"a"}`, `{"DataSize":2}` + "\nx"} {
		_, err := readMessage[string](bufio.NewReader(strings.NewReader(stream)), 64)
		if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%q: got %v", stream, err)
		}
	}
}
