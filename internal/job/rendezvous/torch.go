package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/store"
)

// torchIDKey is where PyTorch's default group keeps the id of its first communicator.
const torchIDKey = "default_pg/0//cuda//0"

// A TorchJob is this rank's connection to the store of a job whose other ranks are
// PyTorch's. They do not run allsum's rendezvous: they only share NCCL's unique id.
type TorchJob struct {
	client *store.Client
	server *store.Server
}

// JoinTorch reaches the store, as init_process_group does.
func JoinTorch(ctx context.Context, cfg Config) (*TorchJob, *fault.Fault) {
	job, addr := new(TorchJob), cfg.Addr
	if cfg.servesStore() {
		ln, err := listen(ctx, cfg.Listen)
		if err != nil {
			return nil, cannotServe(cfg.Listen, err)
		}
		job.server = store.Serve(ln)
		addr = dialable(ln.Addr())
	}
	var err error
	job.client, err = dial(ctx, addr, time.Second, func(error) {})
	if err == nil {
		err = job.client.CountWorker(ctx)
	}
	if err == nil {
		return job, nil
	}
	job.Close()
	f := &fault.Fault{Reason: fault.Refused, Call: "join", Text: fmt.Sprintf("no store answered at %s: %v", addr, err)}
	if errors.Is(ctx.Err(), context.Canceled) {
		f.Reason, f.Culprits = fault.Canceled, []int{cfg.Rank}
	}
	return nil, f
}

// Publish returns NCCL's unique id. Rank 0 passes the id; any other rank passes nil,
// and waits for it.
func (j *TorchJob) Publish(ctx context.Context, id []byte) ([]byte, error) {
	if id != nil {
		return id, j.client.Set(ctx, torchIDKey, id)
	}
	return j.client.Get(ctx, torchIDKey)
}

// Forget removes the id, once all ranks have used it. torchrun keeps its store
// across restarts, and a rank of the next attempt would take it for the new one.
func (j *TorchJob) Forget(ctx context.Context) {
	_, _ = j.client.Delete(ctx, torchIDKey) // a store that is gone keeps nothing
}

// Close leaves the store, and stops it if this rank serves it.
func (j *TorchJob) Close() {
	if j.client != nil {
		j.client.Close()
	}
	if j.server != nil {
		j.server.Close()
	}
}
