package rendezvous

import (
	"context"
)

// A Guest works beside a job through its store, as allsum check does to explain
// why the ranks cannot reach each other. It must not block.
type Guest func(Lodging)

// A Lodging is what a guest gets.
type Lodging struct {
	*Job
	Addr   string // of the store
	Prefix string // for keys that are the guest's own, in this attempt
}

type guestKey struct{}

// Invite returns a context under which a guest is called once the roll call has
// succeeded, before any rank connects to another.
func Invite(ctx context.Context, g Guest) context.Context {
	return context.WithValue(ctx, guestKey{}, g)
}

// Show calls the guest of a context, if it has one.
func Show(ctx context.Context, j *Job) {
	if guest, ok := ctx.Value(guestKey{}).(Guest); ok {
		guest(Lodging{j, j.StoreAddr, j.KeyPrefix()})
	}
}
