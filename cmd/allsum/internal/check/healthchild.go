package check

import (
	"runtime"

	"github.com/allsum-go/allsum/cmd/allsum/internal/gpuhealth"
	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/subproc"
	gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"
	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
)

// healthHelper is the child process that puts a rank's GPU under load. It runs the next
// of [gpuhealth.Steps] for each request.
var healthHelper = &subproc.Helper[healthRequest, healthResponse]{Name: "check-health"}

const maxHealthResponse = 1 << 20 // bytes

type healthRequest struct{ LocalRank int }

// A healthResponse has only Readings while a step runs, and the rest when it has ended.
type healthResponse struct {
	Readings *hostinfo.GPUReadings `json:",omitempty"`
	Result   gpuhealth.Result
	Error    string
	Obstacle bool // the error is no fault of the GPU
}

func serveHealthRequests(parent *subproc.Parent[healthRequest, healthResponse]) error {
	leaveSignalsToParent()
	runtime.LockOSThread()
	sendReadings := func(r hostinfo.GPUReadings) {
		_ = parent.Send(healthResponse{Readings: &r}) // sending the result will fail too
	}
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
		if err := test.Do(step, sendReadings); err != nil {
			response.Error = err.Error()
			response.Obstacle = driver.IsObstacle(err)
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
	loaded, err := gpubackend.LoadDriver()
	if err != nil {
		return nil, err
	}
	gpu, err := loaded.Open(localRank % loaded.Count())
	if err != nil {
		return nil, err
	}
	return gpuhealth.New(gpu), gpu.Bind()
}
