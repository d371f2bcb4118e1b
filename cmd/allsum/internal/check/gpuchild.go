package check

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/gpu"
	gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/conformance"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// Each rank leaves the GPU to a child, since a driver or NCCL can crash, or hang
// where nothing but SIGKILL reaches it. The children form a job of their own, at
// the same store. A child reports twice: once it has opened its GPU, and, after
// its parent has told it that all have, once it has tested.

const childVariable = "ALLSUM_CHECK_CHILD"

// The most bytes in a message between parent and child. That of rank 0 with all
// the links can be as long as what it collects.
const longestOrder, longestState = 16 << 20, 1 << 20

// messages returns a function that reads the next line of JSON, of at most so many bytes.
func messages(r io.Reader, longest int) (next func(value any) error) {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, longest)
	return func(value any) error {
		if !lines.Scan() {
			return cmp.Or(lines.Err(), io.EOF)
		}
		return json.Unmarshal(lines.Bytes(), value)
	}
}

// An order is what a child is to do.
type order struct {
	Config   allsum.Config
	Elements int
	Library  string
	Verbose  bool
	Deadline time.Time // for opening and testing
}

// A goAhead tells a child, once all have opened their GPUs, what to test besides NCCL.
type goAhead struct {
	Links  linkOrder
	Shared bool
}

// A gpuState is how far a child has got.
type gpuState struct {
	Devices int
	Info    gpu.Info
	Stub    string // a stub that came before the driver
	Outcome outcome
	Trouble string       // why this rank's child got no further
	Verdict *fault.Fault // of the children's job
	Links   linkReport   // rank 0's
	Shared  *sharedTest  // if it was ordered
}

// Child returns at once, unless a check started this process to use a GPU: then
// it does that, and exits. Call it first in main.
func Child() {
	if os.Getenv(childVariable) == "" {
		return
	}
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP) // the parent decides
	nextOrder, reports := messages(os.Stdin, longestOrder), json.NewEncoder(os.NewFile(3, "reports"))
	var o order
	if nextOrder(&o) != nil {
		os.Exit(1)
	}
	proceed := make(chan goAhead, 1)
	go func() {
		var more goAhead
		if nextOrder(&more) == nil {
			proceed <- more
			_, _ = io.Copy(io.Discard, os.Stdin)
		}
		os.Exit(1) // the parent is gone, or has no more use for this process
	}()
	ctx, cancel := context.WithDeadline(context.Background(), o.Deadline)
	state := o.open()
	if reports.Encode(state) == nil && state.Trouble == "" {
		o.test(ctx, <-proceed, &state)
		_ = reports.Encode(state) // only the parent could be told
	}
	cancel()
	os.Exit(0)
}

func (o *order) open() (s gpuState) {
	var err error
	if s.Devices, err = gpu.Count(); err == nil {
		o.Config.Device, err = gpu.Open(o.Config.LocalRank%s.Devices, gpu.WithOnlyNCCL(), gpu.WithLibrary(o.Library), gpu.WithTimeout(time.Until(o.Deadline)))
	}
	if s.Info = gpu.Describe(o.Config.Device); err != nil {
		s.Trouble = err.Error()
	} else {
		s.Stub = gpubackend.Of(coll.Opaque[*coll.DeviceRef](*o.Config.Device)).Driver.Stub()
	}
	return s
}

func (o *order) test(ctx context.Context, more goAhead, s *gpuState) {
	log, links := newLogger(os.Stderr, o.Config.Rank, o.Verbose), more.Links
	o.Config.Logger = log
	log.Info(fmt.Sprintf("opened %s at %s, with %s %s from %s", s.Info.Model, s.Info.BusID, s.Info.Library, s.Info.LibraryVersion, s.Info.LibraryPath))
	g, err := allsum.Join(ctx, o.Config)
	if err == nil {
		if s.Outcome, err = verify(ctx, g, o.Elements, log, conformance.Arrays); err == nil && links.Measure {
			ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), links.Until)
			defer cancel()
			s.Links, err = links.run(ctx, g)
		}
		if err != nil {
			g.Abort(err)
		}
		err = cmp.Or(g.Close(), err)
	}
	if err == nil && more.Shared {
		s.Shared = o.testShared(ctx, s.Devices, log)
	}
	if s.Verdict, _ = errors.AsType[*fault.Fault](err); err != nil && s.Verdict == nil {
		s.Trouble = err.Error()
	}
}
