package launch

import (
	"context"
	"errors"
	"time"

	"github.com/allsum-go/allsum/cmd/allsum/internal/subproc"
	gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"
)

// counterHelper counts a node's GPUs. The agent could not find the driver as its ranks
// will: a process reads LD_LIBRARY_PATH only when it starts.
var counterHelper = &subproc.Helper[gpuQuery, gpuCount]{Name: "count-gpus"}

type gpuQuery struct{ Buses bool }

type gpuCount struct {
	N     int
	Buses []string // if they were asked for
	Error string
}

// serveCounter returns at once, unless this process is the helper.
func serveCounter(count func() (int, error)) {
	counterHelper.Serve(func(agent *subproc.Parent[gpuQuery, gpuCount]) error {
		query, err := agent.Receive()
		if err != nil {
			return err
		}
		var answer gpuCount
		answer.N, err = count()
		if err == nil && query.Buses {
			answer.Buses, err = readBuses()
		}
		if err != nil {
			answer = gpuCount{Error: err.Error()}
		}
		return agent.Send(answer)
	})
}

func readBuses() ([]string, error) {
	driver, err := gpubackend.LoadDriver()
	if err != nil {
		return nil, err
	}
	buses := make([]string, driver.Count())
	for i := range buses {
		if buses[i], err = driver.BusID(i); err != nil {
			return nil, err
		}
	}
	return buses, nil
}

func countGPUs() (int, error) {
	count, err := askCounter(gpuQuery{})
	return count.N, err
}

func askCounter(query gpuQuery) (gpuCount, error) {
	child, err := counterHelper.Start(subproc.Options{})
	if err != nil {
		return gpuCount{}, err
	}
	defer child.Kill(time.Second)
	child.Send(query)
	count, err := child.Receive(context.Background()) // counting has a time limit of its own
	if count.Error != "" {
		return count, errors.New(count.Error)
	}
	return count, err
}
