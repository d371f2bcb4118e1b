package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/subproc"
	"github.com/allsum-go/allsum/gpu"
	gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/conformance"
	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/wire"
)

// gpuHelper is the child process in which a rank uses its GPU. A driver or NCCL can
// crash, or hang so that only SIGKILL ends it, and the rank must still report. The
// children form a job of their own, through the same store.
//
// A child gets two requests, and responds to each: first to open its GPU, and then,
// once all children have done that, to test it.
var gpuHelper = &subproc.Helper[gpuRequest, gpuResult]{Name: "check-gpu"}

// A gpuRequest has one of its fields set.
type gpuRequest struct {
	Open *gpuOpenRequest `json:",omitempty"`
	Test *gpuTestRequest `json:",omitempty"`
}

type gpuOpenRequest struct {
	Config   allsum.Config
	Elements int
	Library  string
	Verbose  bool
	Deadline time.Time // for opening and testing
}

// A gpuTestRequest says what to test besides the collectives through NCCL.
type gpuTestRequest struct {
	Links gpuLinksRequest
	// IPC is for ranks that all share one GPU. In the library they use CUDA IPC and
	// not NCCL, so the check tests that path too.
	IPC bool
}

// A gpuResult is all that a child has learned so far.
type gpuResult struct {
	Devices int // that it can open
	Info    gpu.Info
	Stub    string // the CUDA toolkit's stub library, if the search found it before the driver

	Data  dataResult
	Links linkResult // on rank 0
	IPC   *ipcResult // if that test ran

	Error   string       // why this rank's child got no further
	Verdict *fault.Fault // why the children's job failed
}

func (r gpuResult) failed() bool { return r.Error != "" || r.Verdict != nil }

// An ipcResult is what one rank saw in the test through CUDA IPC.
type ipcResult struct {
	Data  dataResult
	Error string
}

// Child returns at once, unless a check started this process to use a GPU. Then it
// does that, and exits. Call it first in main.
func Child() { gpuHelper.Serve(serveGPURequests) }

func serveGPURequests(parent *subproc.Parent[gpuRequest, gpuResult]) error {
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP) // the parent decides when to stop
	first, err := parent.Receive()
	if err != nil {
		return err
	}
	result := first.Open.open()
	if err := parent.Send(result); err != nil || result.failed() {
		return err
	}
	second, err := parent.Receive()
	if err != nil {
		return err
	}
	first.Open.test(second.Test, &result)
	return parent.Send(result)
}

// open opens the rank's GPU for NCCL, and puts it into r.Config.
func (r *gpuOpenRequest) open() (result gpuResult) {
	var err error
	result.Devices, err = gpu.Count()
	if err == nil {
		r.Config.Device, err = gpu.Open(r.Config.LocalRank%result.Devices,
			gpu.WithOnlyNCCL(), gpu.WithLibrary(r.Library), gpu.WithTimeout(time.Until(r.Deadline)))
	}
	result.Info = gpu.Describe(r.Config.Device)
	if err != nil {
		result.Error = err.Error()
		return result
	}
	result.Stub = gpubackend.Of(coll.Opaque[*coll.DeviceRef](*r.Config.Device)).Driver.Stub()
	return result
}

// test runs the tests on the open GPU, and adds their outcomes to result.
func (r *gpuOpenRequest) test(tests *gpuTestRequest, result *gpuResult) {
	ctx, cancel := context.WithDeadline(context.Background(), r.Deadline)
	defer cancel()
	log := newLogger(os.Stderr, r.Config.Rank, r.Verbose)
	r.Config.Logger = log
	info := result.Info
	log.Info(fmt.Sprintf("opened %s at %s, with %s %s from %s", info.Model, info.BusID, info.Library, info.LibraryVersion, info.LibraryPath))

	err := withGroup(ctx, r.Config, func(g *allsum.Group) (err error) {
		result.Data, err = verifyCollectives(ctx, g, r.Elements, log, conformance.Arrays)
		if err != nil || !tests.Links.Measure {
			return err
		}
		ctx, cancel := context.WithDeadline(context.Background(), tests.Links.Deadline)
		defer cancel()
		result.Links, err = tests.Links.run(ctx, g)
		return err
	})
	switch verdict, isVerdict := errors.AsType[*fault.Fault](err); {
	case isVerdict:
		result.Verdict = verdict
	case err != nil:
		result.Error = err.Error()
	case tests.IPC:
		result.IPC = new(ipcResult)
		if result.IPC.Data, err = r.testIPC(ctx, result.Devices, log); err != nil {
			result.IPC.Error = err.Error()
		}
	}
}

// testIPC verifies the collectives in a second job, which opens the GPU as the library does by default.
func (r *gpuOpenRequest) testIPC(ctx context.Context, devices int, log *slog.Logger) (data dataResult, err error) {
	cfg := r.Config
	cfg.JobID += "/shared"
	if cfg.Device, err = gpu.Open(cfg.LocalRank%devices, gpu.WithLibrary(r.Library)); err != nil {
		return data, err
	}
	err = withGroup(ctx, cfg, func(g *allsum.Group) (err error) {
		data, err = verifyCollectives(ctx, g, r.Elements, log, conformance.Arrays)
		return err
	})
	return data, err
}

// withGroup joins a job, calls use, and leaves. It returns the job's verdict, if
// there is one, rather than this rank's own error.
func withGroup(ctx context.Context, cfg allsum.Config, use func(*allsum.Group) error) error {
	g, err := allsum.Join(ctx, cfg)
	if err != nil {
		return err
	}
	if err = use(g); err != nil {
		g.Abort(err)
	}
	return cmp.Or(g.Close(), err)
}

// maxGPUResult is the most bytes in a child's response, unless that holds link measurements.
const maxGPUResult = 1 << 20

// A gpuChild is a rank's handle on its child.
type gpuChild struct {
	*subproc.Child[gpuRequest, gpuResult]
	maxResponse int
}

// startGPUChild starts this rank's child, with some more environment variables.
func (c *checker) startGPUChild(env []string) (child gpuChild, err error) {
	child.maxResponse = maxGPUResult
	if c.Links.Measure && c.cfg.Rank == 0 {
		child.maxResponse = maxGathered
	}
	var output io.Writer
	if c.Verbose || os.Getenv("NCCL_DEBUG") != "" {
		output = os.Stderr // NCCL logs to stdout, but this process's stdout may hold JSON
	}
	child.Child, err = gpuHelper.Start(subproc.Options{Env: env, Output: output, MaxResponse: child.maxResponse})
	return child, err
}

// response waits for the child's next response. If there is none by the deadline,
// the result's Error says why, and what the child was doing. The error is that of
// the parents' group g, if it fails meanwhile.
func (c gpuChild) response(ctx context.Context, g *allsum.Group, deadline time.Time, doing string) (gpuResult, error) {
	for ctx.Err() == nil && time.Now().Before(deadline) {
		poll, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
		result, err := c.Receive(poll)
		cancel()
		switch exit, exited := errors.AsType[*subproc.ExitError](err); {
		case err == nil:
			return result, nil
		case exited:
			return gpuResult{Error: fmt.Sprintf("its process ended while %s (%v): %s", doing, exit.State, exit.Output)}, nil
		case errors.Is(err, wire.ErrTooLong):
			return gpuResult{Error: fmt.Sprintf("its report is longer than the limit of %d MiB", c.maxResponse>>20)}, nil
		case !errors.Is(err, context.DeadlineExceeded):
			return gpuResult{Error: fmt.Sprintf("its process failed while %s: %v", doing, err)}, nil
		}
		if err := g.Err(); err != nil {
			return gpuResult{}, err
		}
	}
	return gpuResult{Error: "it hung while " + doing}, nil
}
