package schedule

import (
	"iter"
	"slices"
)

// A packed vector lets the parts of many ranks travel in one message. It lies in Tmp, and has
// this segment's slice of each part, in the order of byHost. So a segment has the same size
// in a group of any size, and keeps all links equally busy.
//
// An empty slice takes up one element, which nobody uses. So every rank sends or receives
// a message for its part, and cannot be left out of the call.
type packed struct {
	vec
	parts  *parts
	starts []int // of each slice, and the end of the last one
}

// slice returns the same share of a part in each segment.
func (b *builder) slice(part vec) vec {
	if b.Segments == 1 {
		return part
	}
	return part.cut(part.n*b.number/b.Segments, part.n*(b.number+1)/b.Segments)
}

// newPacked makes room for the slices of some parts.
func (b *builder) newPacked(parts *parts) packed {
	first, total := len(b.offsets), 0
	for _, rank := range b.byHost {
		b.offsets = append(b.offsets, total)
		total += max(1, b.slice(parts.of(rank)).n)
	}
	b.offsets = append(b.offsets, total)
	return packed{b.tmp(total, parts.typ), parts, b.offsets[first:]}
}

// of returns the slices of a subtree's ranks.
func (p *packed) of(s subtree) vec { return p.cut(p.starts[s.first], p.starts[s.end]) }

// at returns the place of the i-th slice, which has n elements.
func (p *packed) at(i, n int) vec { return p.cut(p.starts[i], p.starts[i]+n) }

func (b *builder) pack(p *packed) {
	for i, rank := range b.byHost {
		slice := b.slice(p.parts.of(rank))
		b.copy(p.at(i, slice.n), slice)
	}
}

func (b *builder) unpack(p *packed) {
	for i, rank := range b.byHost {
		slice := b.slice(p.parts.of(rank))
		b.copy(slice, p.at(i, slice.n))
	}
}

// A packed vector is cut into shards at each tier, regardless of where its slices end. A
// shard's holder is the rank that leads it in the top tier. A piece is what one such shard
// and one slice have in common. Holders and owners both list pieces in the vector's order.

// A piece is some of a slice.
type piece struct {
	vec
	first int // its first element in the packed vector
}

// holders yields the pieces of this rank's slice, each with its holder.
func (b *builder) holders(p *packed, slice vec) iter.Seq2[int, piece] {
	return func(yield func(int, piece) bool) {
		place := b.place(b.rank)
		start, end := p.starts[place], p.starts[place+1]
		for first := start; first < end; {
			holder, shardEnd := b.holder(0, p.n, first)
			if !yield(holder, piece{slice.cut(first-start, shardEnd-start), first}) {
				return
			}
			first = shardEnd
		}
	}
}

// holder follows element i of a vector of n up from the tier at level. It returns the
// position in that tier of the element's holder, and the end of the holder's shard.
func (b *builder) holder(level, n, i int) (position, end int) {
	if level == len(b.tiers) {
		return 0, n
	}
	t := &b.tiers[level]
	each := shardLen(n, b.leaders(t).n)
	shard := i / each
	start := shard * each
	group, end := b.holder(level+1, min(each, n-start), i-start)
	return t.groups[group][shard], start + end
}

// owners yields the pieces of a shard that starts at element first of p, each with its owner.
func (b *builder) owners(p *packed, shard vec, first int) iter.Seq2[int, vec] {
	return func(yield func(int, vec) bool) {
		place, _ := slices.BinarySearch(p.starts, first+1)
		for place--; shard.n > 0 && p.starts[place] < first+shard.n; place++ {
			owner := b.byHost[place]
			start := p.starts[place] - first
			end := start + b.slice(p.parts.of(owner)).n
			if !yield(owner, shard.cut(max(start, 0), end)) {
				return
			}
		}
	}
}
