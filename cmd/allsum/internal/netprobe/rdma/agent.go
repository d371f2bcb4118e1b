package rdma

import (
	"errors"
	"slices"
	"sync"
	"syscall"

	"github.com/allsum-go/allsum/cmd/allsum/internal/netprobe/verbs"
)

// An Agent does one host's part in the trials. The zero value is ready for the step Open.
type Agent struct {
	settings Settings
	names    []PortName
	ports    []*verbs.Port // nil for one that did not open
	ends     map[uint32]*end
}

// Do takes a step, for all of its queue pairs at once.
func (a *Agent) Do(r Request) Response {
	switch r.Step {
	case Open:
		return a.open(r)
	case Create:
		for _, e := range a.ends {
			e.close()
		}
		a.ends = map[uint32]*end{}
		for _, request := range r.Ends {
			a.ends[request.ID] = &end{
				name: a.names[request.Port], port: a.ports[request.Port], settings: a.settings, roce: request.RoCE, gidIndex: request.GID,
			}
		}
	}
	responses := make([]EndResponse, len(r.Ends))
	var steps sync.WaitGroup
	for i, request := range r.Ends {
		steps.Go(func() { responses[i] = a.ends[request.ID].do(r, request) })
	}
	steps.Wait()
	return Response{Ends: responses}
}

func (a *Agent) open(r Request) Response {
	devices, err := verbs.Devices()
	if _, loaded := errors.AsType[*verbs.Error](err); err != nil && !loaded {
		return Response{NoLibrary: err.Error()}
	}
	a.settings = r.Settings
	a.names = r.Ports
	a.ports = make([]*verbs.Port, len(r.Ports))
	statuses := make([]PortStatus, len(r.Ports))
	for i, name := range r.Ports {
		listed := slices.IndexFunc(devices, func(d verbs.Device) bool { return d.Name == name.Device })
		statuses[i].Listed = listed
		if listed < 0 {
			statuses[i].Obstacle = NoProvider
			continue
		}
		a.ports[i], err = a.openPort(devices[listed], name.Number)
		if err != nil {
			statuses[i].Obstacle = obstacleOf(err)
			statuses[i].Error = err.Error()
		}
	}
	return Response{Ports: statuses}
}

// openPort also makes sure that the port can make queue pairs, and register enough memory.
func (a *Agent) openPort(device verbs.Device, number int) (*verbs.Port, error) {
	port, err := device.Open(number)
	if err != nil {
		return nil, err
	}
	qp, err := port.NewQueuePair(a.settings.PKeyIndex)
	if err != nil {
		return nil, err
	}
	qp.Close()
	region, err := port.Register(LockedBytes)
	if err != nil {
		return nil, err
	}
	region.Close()
	return port, nil
}

func obstacleOf(err error) Obstacle {
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return Unsupported
	case errors.Is(err, syscall.ENOMEM), errors.Is(err, syscall.EPERM): // EPERM if the limit is 0
		return LockedMemory
	}
	return Broken
}
