package gpu

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// A torchBackend serves a rank whose peers are PyTorch's. It makes just the calls to
// NCCL that they make, one by one, and cannot compare calls with them.
type torchBackend struct {
	ncclBackend
	barrier [1]coll.Call // PyTorch's barrier: an all-reduce of one float32
}

// noHost stands in for the CPU backend.
type noHost struct{}

func (noHost) Run(coll.Watchdog, []coll.Call) error { return nil }
func (noHost) Transports() []string                 { return nil }
func (noHost) Close(coll.Watchdog) error            { return nil }
func (noHost) Abort()                               {}

// ranksPerRoot returns the most ranks for which PyTorch starts NCCL from one id.
func ranksPerRoot() int {
	if n, err := strconv.Atoi(os.Getenv("TORCH_NCCL_RANKS_PER_ROOT")); err == nil {
		return n
	}
	return 128
}

func (d *Device) connectTorch(w coll.Watchdog, group *coll.GroupInfo) (coll.Backend, error) {
	if group.Size > ranksPerRoot() {
		return nil, fmt.Errorf("%w: PyTorch starts more than %d ranks in a way that allsum cannot join; set TORCH_NCCL_RANKS_PER_ROOT=%d on all",
			coll.ErrConfig, ranksPerRoot(), group.Size)
	}
	// Apply only the user's settings: PyTorch's ranks would not follow a choice of ours.
	settings, _ := d.Lib.Settings()
	if group.Interface != "" {
		settings.Interface = group.Interface
	}
	d.Lib.Apply(settings)

	addr, err := d.Alloc(elem.Float32.Size())
	if err != nil {
		return nil, err
	}
	one := coll.Buf{Len: 1, Type: elem.Float32, Block: &coll.Block{Device: d, Addr: addr}}
	t := &torchBackend{barrier: [1]coll.Call{{
		Signature: coll.Signature{Kind: coll.AllReduce, Type: elem.Float32, Op: elem.Sum, OnGPU: true, Count: 1},
		Dst:       one,
		Src:       one,
	}}}
	group.Host = noHost{}
	if err := t.open(w, d, group, nil, group.ShareNCCLID); err != nil {
		return nil, errors.Join(err, d.Free(addr))
	}
	return t, nil
}

func (t *torchBackend) Run(w coll.Watchdog, calls []coll.Call) error {
	for i := range calls {
		w.Next(calls[i].Digest)
		call := calls[i : i+1]
		if call[0].Kind == coll.Barrier {
			call = t.barrier[:]
		}
		if err := t.ncclBackend.Run(w, call); err != nil {
			return err
		}
	}
	return nil
}

func (t *torchBackend) Close(w coll.Watchdog) error {
	if err := t.ncclBackend.Close(w); err != nil {
		return err
	}
	return t.dev.Free(t.barrier[0].Dst.Addr())
}
