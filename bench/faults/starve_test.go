package faults

import (
	"context"
	"runtime"
	"sync"
	"time"
)

// timeSlice is about how long Go's scheduler lets a busy goroutine run.
const timeSlice = 20 * time.Millisecond

// starveRuntime runs so many busy goroutines that any other has to wait about as long
// as turn for a processor. It returns once the context has ended and they have.
func starveRuntime(ctx context.Context, turn time.Duration) {
	deadline, _ := ctx.Deadline() // its timer is starved too
	var busy sync.WaitGroup
	begin := make(chan struct{})
	for range runtime.GOMAXPROCS(0) * int(turn/timeSlice) {
		busy.Go(func() {
			<-begin
			for ctx.Err() == nil && time.Now().Before(deadline) {
				holdProcessor()
			}
		})
	}
	close(begin)
	busy.Wait()
}
