package gpu

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
	"github.com/allsum-go/allsum/internal/coll"
)

// LoadDriver loads the driver of this host's GPUs, once. Call it through [AwaitDriver].
var LoadDriver = sync.OnceValues(func() (driver.Driver, error) { return FindHardware(os.DirFS("/")).LoadDriver() })

// DriverTimeout is how long a driver has to answer, unless the user says otherwise.
const DriverTimeout = 5 * time.Minute

// AwaitDriver runs f, and marks its error as ErrUnavailable. The driver of a faulty GPU can block
// for ever, so it stops waiting when the context ends, and after the limit if that is positive.
func AwaitDriver[T any](ctx context.Context, limit time.Duration, f func() (T, error)) (T, error) {
	var value, none T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = f()
		done <- err
	}()
	var expired <-chan time.Time
	if limit > 0 {
		expired = time.After(limit)
	}
	select {
	case err := <-done:
		if err != nil {
			return none, fmt.Errorf("%w: %w", coll.ErrUnavailable, err)
		}
		return value, nil
	case <-expired:
		return none, fmt.Errorf("%w: the driver has not answered in %v", coll.ErrUnavailable, limit)
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}
