package status

import (
	"context"
	"time"
)

// Watch looks again and again, with a pause between, until ctx ends or show fails.
func (o *Observer) Watch(ctx context.Context, pause time.Duration, show func(*View) error) error {
	for {
		v := o.Look(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err := show(v); err != nil {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
	}
}
