package launch

import (
	"context"
	"errors"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/subproc"
)

// counterHelper counts a node's GPUs. The agent could not find the driver as its ranks
// will: a process reads LD_LIBRARY_PATH only when it starts.
var counterHelper = &subproc.Helper[struct{}, gpuCount]{Name: "count-gpus"}

type gpuCount struct {
	N     int
	Error string
}

// serveCounter returns at once, unless this process is the helper.
func serveCounter(count func() (int, error)) {
	counterHelper.Serve(func(agent *subproc.Parent[struct{}, gpuCount]) error {
		n, err := count()
		if err != nil {
			return agent.Send(gpuCount{Error: err.Error()})
		}
		return agent.Send(gpuCount{N: n})
	})
}

func countGPUs() (int, error) {
	child, err := counterHelper.Start(subproc.Options{})
	if err != nil {
		return 0, err
	}
	defer child.Kill(time.Second)
	count, err := child.Receive(context.Background()) // counting has a time limit of its own
	if count.Error != "" {
		return 0, errors.New(count.Error)
	}
	return count.N, err
}
