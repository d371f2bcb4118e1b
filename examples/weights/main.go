// Weights is a Go server that is rank 1 of a PyTorch job. Rank 0, trainer.py, fits a
// line and broadcasts its weights as they improve; the server answers with the latest.
//
//	allsum run --nproc-per-node 2 examples/weights/rank.sh ./weights
//	curl 'localhost:8080/predict?x=10'
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/examples/internal/demo"
	"github.com/allsum-go/allsum/gpu"
)

var (
	listen = flag.String("listen", "localhost:8080", "the `address` to serve on")
	stay   = flag.Bool("stay", false, "go on serving after the training, until Ctrl-C")
)

// A model is a slope and an intercept.
type model struct{ weights atomic.Pointer[[]float32] }

func (m *model) predict(x float64) float64 {
	w := *m.weights.Load()
	return float64(w[0])*x + float64(w[1])
}

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x, err := strconv.ParseFloat(r.FormValue("x"), 64)
	if err != nil {
		http.Error(w, "x must be a number", http.StatusBadRequest)
		return
	}
	fmt.Fprintf(w, "%.3f\n", m.predict(x))
}

func main() { demo.Main(run) }

func run(ctx context.Context) error {
	cfg, err := demo.Config(gpu.WithTorchPeers())
	if err != nil {
		return err
	}
	if cfg.Device == nil {
		return fmt.Errorf("%w: only NCCL reaches PyTorch's ranks", gpu.ErrUnavailable)
	}

	m := new(model)
	m.weights.Store(&[]float32{0, 0})
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		return err
	}
	defer listener.Close()
	http.Handle("GET /predict", m)
	go http.Serve(listener, nil) //nolint:errcheck // it ends with the listener
	fmt.Printf("serving on http://%s/predict?x=10\n", listener.Addr())

	g, err := allsum.Join(ctx, cfg)
	if err != nil {
		return err
	}
	if err := cmp.Or(follow(ctx, g, m), g.Close()); err != nil {
		return err
	}
	if math.Abs(m.predict(10)-32) > 0.01 { // the trainer's data lie on 3x + 2
		return demo.ErrWrongData
	}
	if *stay {
		<-ctx.Done()
	}
	return nil
}

// follow receives how many updates there will be, and then each.
func follow(ctx context.Context, g *allsum.Group, m *model) error {
	updates, err := receive[int64](ctx, g, 1)
	if err != nil {
		return err
	}
	for i := range updates[0] {
		weights, err := receive[float32](ctx, g, 2)
		if err != nil {
			return err
		}
		m.weights.Store(&weights)
		fmt.Printf("update %d of %d: at 10 it predicts %.3f\n", i+1, updates[0], m.predict(10))
	}
	return nil
}

// receive is dist.broadcast(tensor, 0).
func receive[T allsum.Elem](ctx context.Context, g *allsum.Group, n int) ([]T, error) {
	tensor, err := allsum.Alloc[T](g, n)
	if err != nil {
		return nil, err
	}
	defer tensor.Free() //nolint:errcheck // a broken device fails the next call too
	if err := g.Do(ctx, allsum.Broadcast(tensor.Raw(), 0)); err != nil {
		return nil, err
	}
	return demo.Values(tensor)
}
