package gpu_test

import (
	"context"
	"errors"
	"testing"
	"time"

	gpubackend "github.com/allsum-go/allsum/internal/backend/gpu"
	"github.com/allsum-go/allsum/internal/coll"
)

func TestWaitForAHungDriverEnds(t *testing.T) {
	hang := func() (int, error) {
		<-t.Context().Done()
		return 0, nil
	}
	if _, err := gpubackend.AwaitDriver(t.Context(), time.Millisecond, hang); !errors.Is(err, coll.ErrUnavailable) {
		t.Errorf("at the limit, got %v", err)
	}
	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := gpubackend.AwaitDriver(canceled, -1, hang); !errors.Is(err, context.Canceled) {
		t.Errorf("when canceled, got %v", err)
	}
}
