// Package allsum does collective communication between processes, called ranks.
// Host memory travels over shared memory within a host and over TCP between
// hosts; memory on a GPU travels through NCCL (see package gpu).
//
// A collective is a value, and a group runs values:
//
//	cfg, err := allsum.FromEnv()
//	g, err := allsum.Join(ctx, cfg)
//	err = g.Do(ctx, allsum.AllReduce(grads, allsum.Sum))
//	err = g.Close()
//
// All ranks of a group issue the same collectives in the same order. Sends and
// receives match by sender and tag, and [Group.Post] lets them progress by themselves.
// [Group.Subgroup] and [Group.Split] make groups of some of the ranks.
//
// # Results
//
// Any number of ranks works with any length, and scratch memory does not grow
// with the length. Every rank gets the same bits. On host memory:
//
//   - A rerun with the same ranks on the same hosts gives the same bits again.
//   - [Float16] and [BFloat16] accumulate in float32 and round once.
//   - [Min] and [Max] follow Go's built-ins, so NaN wins.
//   - Integers wrap, and [Avg] truncates their wrapped sum toward zero.
//
// # Failure
//
// A call gives the right answer, or an [*Error] that names the ranks at fault.
// Ranks compare their calls, monitor each other, and time every wait. The first
// failure, or a cancelled context, ends the job: the joined group and all groups
// made from it, on every rank, with one verdict that later calls return too.
// The library never prints and never exits. With [Group.Shrink], the survivors go
// on as a new job.
//
// A rank that only sends, as the root of a Broadcast does, hears of a failure from
// a later call, or from [Group.Close]. So a program has succeeded only once Close has.
//
// A bad argument is different: the call returns [ErrArgument] before anything
// is sent, and the group goes on.
package allsum
