package check

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"syscall"
	"time"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/cmd/allsum/internal/subproc"
	"github.com/allsum-go/allsum/internal/wire"
)

// Child returns at once, unless a check started this process to use a GPU or RDMA. Then
// it does that, and exits. Call it first in main.
func Child() {
	gpuHelper.Serve(serveGPURequests)
	healthHelper.Serve(serveHealthRequests)
	rdmaHelper.Serve(serveRDMARequests)
}

// leaveSignalsToParent lets the rank decide when its child stops.
func leaveSignalsToParent() { signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP) }

var errHung = errors.New("no response in time")

// awaitResponse waits for a child's next response. Missing says why there is none, and is errHung
// at the deadline. The error is that of the parents' group g, if it fails meanwhile.
func awaitResponse[Request, Response any](
	ctx context.Context, g *allsum.Group, child *subproc.Child[Request, Response], deadline time.Time,
) (response Response, missing, err error) {
	for ctx.Err() == nil && time.Now().Before(deadline) {
		poll, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
		response, missing = child.Receive(poll)
		cancel()
		if !errors.Is(missing, context.DeadlineExceeded) {
			return response, missing, nil
		}
		if err := g.Err(); err != nil {
			return response, nil, err
		}
	}
	return response, errHung, nil
}

// describeMissing says why a child gave no response, and what it was doing.
func describeMissing(missing error, doing string, maxResponse int) string {
	switch exit, exited := errors.AsType[*subproc.ExitError](missing); {
	case exited:
		return fmt.Sprintf("its process ended while %s (%v): %s", doing, exit.State, exit.Output)
	case errors.Is(missing, errHung):
		return "it hung while " + doing
	case errors.Is(missing, wire.ErrTooLong):
		return fmt.Sprintf("its report is longer than the limit of %d MiB", maxResponse>>20)
	}
	return fmt.Sprintf("its process failed while %s: %v", doing, missing)
}
