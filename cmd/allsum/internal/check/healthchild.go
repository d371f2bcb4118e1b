package check

import (
	"runtime"

	"github.com/allsum-go/allsum/cmd/allsum/internal/gpuhealth"
	"github.com/allsum-go/allsum/cmd/allsum/internal/subproc"
	gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"
)

// healthHelper is the child process that puts a rank's GPU under load. It runs the next
// of [gpuhealth.Steps] for each request.
var healthHelper = &subproc.Helper[healthRequest, healthResponse]{Name: "check-health"}

const maxHealthResponse = 1 << 20 // bytes

type healthRequest struct{ LocalRank int }

type healthResponse struct {
	Result gpuhealth.Result
	Error  string
}

func serveHealthRequests(parent *subproc.Parent[healthRequest, healthResponse]) error {
	leaveSignalsToParent()
	runtime.LockOSThread()
	var test *gpuhealth.Test
	for _, step := range gpuhealth.Steps {
		request, err := parent.Receive()
		if err == nil && test == nil {
			test, err = newHealthTest(request.LocalRank)
		}
		if err != nil {
			return err
		}
		var response healthResponse
		if err := test.Do(step); err != nil {
			response.Error = err.Error()
		}
		response.Result = test.Result
		if err := parent.Send(response); err != nil {
			return err
		}
	}
	return nil
}

// newHealthTest opens the GPU that the rank has used in the gpu stage.
func newHealthTest(localRank int) (*gpuhealth.Test, error) {
	driver, err := gpubackend.LoadDriver()
	if err != nil {
		return nil, err
	}
	gpu, err := driver.Open(localRank % driver.Count())
	if err != nil {
		return nil, err
	}
	return gpuhealth.New(gpu), gpu.Bind()
}
