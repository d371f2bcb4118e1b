package conformance

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/elem"
)

// ErrWrong says that a call of a Program succeeded with a wrong result.
var ErrWrong = errors.New("wrong data")

// A programRunner is one rank's state in a Program.
//
// Its model is sequential: the nth receive on a route gets the nth message that was sent on it.
// A message's data follows from its route and that number.
type programRunner struct {
	*Program
	ctx            context.Context
	groups         []*allsum.Group // nil where this rank is no member
	sent, received map[route]int
	pending        map[*batchOfCalls]*issued
}

// An issued is a batch with its buffers.
type issued struct {
	*batchOfCalls
	calls   []allsum.Call
	arenas  []Arena
	numbers []int // of each message on its route, if that is known
	work    allsum.Work
}

// Run runs this rank's part, verifies all that it receives, and closes the subgroups.
// An error ends the job.
func (p *Program) Run(ctx context.Context, g *allsum.Group) error {
	r := &programRunner{
		Program: p, ctx: ctx, groups: make([]*allsum.Group, len(p.members)),
		sent: map[route]int{}, received: map[route]int{}, pending: map[*batchOfCalls]*issued{},
	}
	r.groups[0] = g
	for _, s := range p.steps {
		if err := r.runStep(s); err != nil {
			g.Abort(err)
			for _, in := range r.pending {
				_ = in.work.Wait() // it can only repeat the verdict
				_ = in.free()
			}
			return err
		}
	}
	var err error
	for _, subgroup := range r.groups[1:] {
		err = cmp.Or(err, subgroup.Close())
	}
	return cmp.Or(err, g.Do(ctx, allsum.Barrier())) // so that another program can use the same tags
}

func (r *programRunner) runStep(s step) error {
	mine := slices.DeleteFunc(slices.Clone(s.batches), func(b *batchOfCalls) bool {
		return r.members[b.group][b.rank] != r.groups[0].Rank()
	})
	switch s.action {
	case postAtOnce:
		return r.postAtOnce(mine)
	case collect:
		return r.collect(s)
	case divide:
		return r.divide(s)
	}
	run := map[action]func(*batchOfCalls) error{post: r.post, wait: r.wait, do: r.do}[s.action]
	for _, b := range mine {
		if err := run(b); err != nil {
			return err
		}
	}
	return nil
}

func (r *programRunner) post(b *batchOfCalls) error {
	in, err := r.prepare(b)
	if err != nil {
		return err
	}
	in.work = r.groups[b.group].Post(r.ctx, in.calls...)
	r.pending[b] = in
	return nil
}

func (r *programRunner) postAtOnce(batches []*batchOfCalls) error {
	var posting sync.WaitGroup
	defer posting.Wait()
	for _, b := range batches {
		in, err := r.prepare(b)
		if err != nil {
			return err
		}
		r.pending[b] = in
		posting.Go(func() { in.work = r.groups[b.group].Post(r.ctx, in.calls...) })
	}
	return nil
}

func (r *programRunner) wait(b *batchOfCalls) error {
	in := r.pending[b]
	delete(r.pending, b)
	if in.numbers[0]%2 == 1 { // with no Wait to drive it
		<-in.work.Done()
	}
	err := in.work.Wait()
	if err == nil {
		err = r.verifySource(in)
	}
	if err == nil {
		err = r.verifyData(in)
	}
	return cmp.Or(err, in.free())
}

func (r *programRunner) do(b *batchOfCalls) error {
	in, err := r.prepare(b)
	if err != nil {
		return err
	}
	err = r.groups[b.group].Do(r.ctx, in.calls...)
	if err == nil {
		err = r.verifyData(in)
	}
	return cmp.Or(err, in.free())
}

func (r *programRunner) collect(s step) error {
	if r.groups[s.group] == nil {
		return nil
	}
	var result Result
	err := result.Run(r.ctx, r.groups[s.group], Slices, s.cases)
	if result.Elements > 0 {
		return fmt.Errorf("%w: in group %d: %v", ErrWrong, s.group, result.Wrong)
	}
	return err
}

func (r *programRunner) divide(s step) error {
	rank := slices.Index(r.members[s.group], r.groups[0].Rank())
	if rank < 0 {
		return nil
	}
	g, err := r.groups[s.parent].Subgroup(r.ctx, s.ranks)
	if err != nil {
		return err
	}
	r.groups[s.group] = g
	if g.Rank() != rank || g.Size() != len(s.ranks) {
		return fmt.Errorf("%w: rank %d of %d in the subgroup %v, expected rank %d", ErrWrong, g.Rank(), g.Size(), s.ranks, rank)
	}
	return nil
}

// prepare numbers the messages of a batch, and makes its buffers and calls.
func (r *programRunner) prepare(b *batchOfCalls) (*issued, error) {
	in := &issued{batchOfCalls: b}
	for _, t := range b.transfers {
		counts := r.received
		if t.send {
			counts = r.sent
		}
		number := counts[t.route]
		counts[t.route]++
		data := filler(t.shape)
		if t.send {
			data = r.message(t.route, number, t.shape)
		}
		arena, err := newArena(r.groups[0], t, data)
		if err != nil {
			return nil, cmp.Or(err, in.free())
		}
		in.calls = append(in.calls, t.call(arena.View(0, t.n)))
		in.arenas = append(in.arenas, arena)
		in.numbers = append(in.numbers, number)
	}
	if b.barrier {
		in.calls = append(in.calls, allsum.Barrier())
	}
	return in, nil
}

func (t *transfer) call(buf allsum.Raw) allsum.Call {
	call := allsum.Recv(buf, t.from)
	if t.send {
		call = allsum.Send(buf, t.to)
	} else if t.anyRank {
		call = allsum.Recv(buf, allsum.AnyRank)
	}
	if t.tag == 0 && t.n%2 == 0 { // an untagged call must match one that is tagged with 0
		return call
	}
	return call.Tagged(t.tag)
}

func newArena(g *allsum.Group, t *transfer, data []byte) (Arena, error) {
	if t.memory == Slices {
		return SliceArena(t.typ, data), nil
	}
	array, err := allsum.Alloc[byte](g, len(data))
	if err != nil {
		return nil, err
	}
	copy(array.Host(), data)
	return ArrayArena(t.typ, array), nil
}

// guardBytes follow each buffer, and must not change.
const guardBytes = 16

// filler returns what a buffer holds before it has a message.
func filler(s shape) []byte { return bytes.Repeat([]byte{0xa5}, s.n*s.typ.Size()+guardBytes) }

// message returns a buffer that holds the message with this number on a route.
func (p *Program) message(r route, number int, s shape) []byte {
	id := p.seed
	for _, part := range []int{r.group, r.from, r.to, r.tag, number} {
		id = coll.Mix(id, uint64(part))
	}
	data := filler(s)
	fill(data[:len(data)-guardBytes], elem.Uint8, 0, func(pos int) uint64 { return coll.Mix(id, uint64(pos)) >> 32 })
	return data
}

// verifySource compares Work.Source with the sender of the first receive. If that
// could not be foreseen, verifyData shows whether it is true.
func (r *programRunner) verifySource(in *issued) error {
	i := slices.IndexFunc(in.transfers, func(t *transfer) bool { return !t.send })
	if i < 0 {
		return nil
	}
	if t := in.transfers[i]; t.from != allsum.AnyRank && t.from != in.work.Source() {
		return fmt.Errorf("%w: %v: Source is %d, expected %d", ErrWrong, t, in.work.Source(), t.from)
	}
	return nil
}

// verifyData compares the buffers with the model. Then it overwrites them, which shows on
// another rank if a send that is done still needs its buffer.
func (r *programRunner) verifyData(in *issued) error {
	for i, t := range in.transfers {
		route, number := t.route, in.numbers[i]
		if route.from == allsum.AnyRank { // such receives are waited for in order
			route.from = in.work.Source()
			number = r.received[route]
			r.received[route]++
		}
		want := r.message(route, number, t.shape)
		got := make([]byte, len(want))
		if err := cmp.Or(in.arenas[i].Read(got, 0), in.arenas[i].Write(0, filler(t.shape))); err != nil {
			return err
		}
		if !bytes.Equal(got, want) {
			return fmt.Errorf("%w: %v on %v: the buffer does not hold message %d from rank %d", ErrWrong, t, t.memory, number, route.from)
		}
	}
	return nil
}

func (in *issued) free() (err error) {
	for _, arena := range in.arenas {
		err = cmp.Or(err, arena.Free())
	}
	return err
}
