package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/subproc"
	"github.com/allsum-go/allsum/gpu"
	gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"
	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
	"github.com/allsum-go/allsum/internal/backend/gpu/nccl"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/conformance"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// gpuHelper is the child process in which a rank uses its GPU. A driver or NCCL can
// crash, or hang so that only SIGKILL ends it, and the rank must still report. The
// children form a job of their own, through the same store.
//
// A child gets two requests, and responds to each: first to open its GPU, and then,
// once all children have done that, to test it.
var gpuHelper = &subproc.Helper[gpuRequest, gpuResult]{Name: "check-gpu"}

// A gpuRequest is the same both times, except that the second has Links and IPC.
type gpuRequest struct {
	Config   allsum.Config
	Elements int
	Library  string
	Verbose  bool
	Deadline time.Time // for opening and testing

	Links gpuLinksRequest
	// IPC is for ranks that all share one GPU. In the library they use CUDA IPC and
	// not NCCL, so the check tests that path too.
	IPC bool
}

// A gpuResult is all that a child has learned so far.
type gpuResult struct {
	Devices  int // that it can open
	Info     gpu.Info
	Stub     string // the CUDA toolkit's stub library, if the search found it before the driver
	OpenTime time.Duration

	NCCL     nccl.Notes
	Data     dataResult
	Links    linkResult  // on rank 0
	IPC      *dataResult // if that test ran
	IPCError string

	Error   string       // why this rank's child got no further
	Hung    bool         // Error says that it did not respond in time
	Verdict *fault.Fault // why the children's job failed
}

func (r gpuResult) failed() bool { return r.Error != "" || r.Verdict != nil }

func serveGPURequests(parent *subproc.Parent[gpuRequest, gpuResult]) error {
	leaveSignalsToParent()
	request, _ := parent.Receive() // the process exits if the parent has gone
	began := time.Now()
	device, result := request.open()
	result.OpenTime = time.Since(began)
	if err := parent.Send(result); err != nil || result.failed() {
		return err
	}
	request, _ = parent.Receive()
	request.Config.Device = device
	request.test(&result)
	return parent.Send(result)
}

// open opens the rank's GPU for NCCL.
func (r gpuRequest) open() (device *allsum.Device, result gpuResult) {
	var err error
	result.Devices, err = gpu.Count()
	if err == nil {
		device, err = gpu.Open(r.Config.LocalRank%result.Devices,
			gpu.WithOnlyNCCL(), gpu.WithLibrary(r.Library), gpu.WithTimeout(time.Until(r.Deadline)))
	}
	result.Info = gpu.Describe(device)
	if err != nil {
		result.Error = err.Error()
		return nil, result
	}
	result.Stub = inner(device).Driver.Stub()
	inner(device).KeepInterface = true // test what the user's job will do
	shortenRetries(result.Info.Library)
	return device, result
}

func inner(device *allsum.Device) *gpubackend.Device {
	return gpubackend.Of(coll.Opaque[*coll.DeviceRef](*device))
}

// shortenRetries makes NCCL give up a connection, and say why, after 5.5 s of sleeps.
// By default it sleeps for a minute. The user's own values stay.
func shortenRetries(library string) {
	user := nccl.UserSettings(library)
	for _, name := range []string{"NCCL_IB_MQP_RETRY_CNT", "NCCL_SOCKET_RETRY_CNT"} {
		if user(name) == "" {
			dl.Setenv(name, "10")
		}
	}
}

// test runs the tests on the open GPU, and adds their outcomes to result.
func (r gpuRequest) test(result *gpuResult) {
	r.Config.Logger = newLogger(os.Stderr, r.Config.Rank, r.Verbose)
	info := result.Info
	r.Config.Logger.Info(fmt.Sprintf("opened %s at %s, with %s %s from %s",
		info.Model, info.BusID, info.Library, info.LibraryVersion, info.LibraryPath))
	err := r.runJob(&result.Data, &result.Links)
	result.NCCL = inner(r.Config.Device).Lib.Notes()
	switch verdict, isVerdict := errors.AsType[*fault.Fault](err); {
	case isVerdict:
		result.Verdict = verdict
	case err != nil:
		result.Error = err.Error()
	case r.IPC: // a second job, which opens the GPU as the library does by default
		result.IPC = new(dataResult)
		r.Config.JobID += "/shared"
		r.Config.Device, err = gpu.Open(r.Config.LocalRank%result.Devices, gpu.WithLibrary(r.Library))
		if err == nil {
			err = r.runJob(result.IPC, nil)
		}
		if err != nil {
			result.IPCError = err.Error()
		}
	}
}

// runJob joins the children's job and verifies the collectives. It also measures links, if
// that is requested and links is not nil. It prefers the job's verdict to this rank's own error.
func (r gpuRequest) runJob(data *dataResult, links *linkResult) error {
	ctx, cancel := context.WithDeadline(context.Background(), r.Deadline)
	defer cancel()
	g, err := allsum.Join(ctx, r.Config)
	if err != nil {
		return err
	}
	*data, err = verifyCollectives(ctx, g, r.Elements, r.Config.Logger, conformance.Arrays)
	data.OnGPU = true
	if err == nil && r.Links.Measure && links != nil {
		ctx, cancel := context.WithDeadline(context.Background(), r.Links.Deadline)
		defer cancel()
		*links, err = r.Links.run(ctx, g)
	}
	if err != nil {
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

// response is awaitResponse for a GPU child. The result's Error says why there is no response.
func (c gpuChild) response(ctx context.Context, g *allsum.Group, deadline time.Time, doing string) (gpuResult, error) {
	result, missing, err := awaitResponse(ctx, g, c.Child, deadline)
	if missing != nil {
		result.Error = describeMissing(missing, doing, c.maxResponse)
		result.Hung = errors.Is(missing, errHung)
	}
	return result, err
}
