package coll

import (
	"fmt"
	"math/bits"
	"strconv"
	"strings"

	"github.com/allsum-go/allsum/internal/elem"
)

// String describes the call, as in "allreduce(sum, 1024 x float32)".
func (s Signature) String() string { return s.StringWithPeer(strconv.Itoa(s.Root)) }

// StringWithPeer is String with another name for the peer of a send or a receive.
func (s Signature) StringWithPeer(peer string) string {
	var args []string
	if s.Kind.Reduces() {
		args = append(args, s.Op.String())
	}
	switch {
	case s.Kind == AllToAllV:
		args = append(args, s.Type.String())
	case s.Type != 0:
		args = append(args, fmt.Sprintf("%d x %v", s.Count, s.Type))
	}
	switch {
	case s.Kind.Rooted():
		args = append(args, fmt.Sprintf("root %d", s.Root))
	case s.Kind == Send:
		args = append(args, "to "+peer)
	case s.Kind == Recv && s.Root == AnyRank:
		args = append(args, "from any rank")
	case s.Kind == Recv:
		args = append(args, "from "+peer)
	}
	if s.Tag != 0 {
		args = append(args, fmt.Sprintf("tag %d", s.Tag))
	}
	if s.OnGPU {
		args = append(args, "on the GPU")
	}
	if s.Fused > 0 {
		args = append(args, fmt.Sprintf("one of %d", s.Fused))
	}
	return s.Kind.String() + "(" + strings.Join(args, ", ") + ")"
}

// Differs names the first field in which two signatures differ, or returns "".
func (s Signature) Differs(o Signature) string {
	switch {
	case s.Kind != o.Kind:
		return "collective"
	case s.Type != o.Type:
		return "element type"
	case s.Op != o.Op:
		return "operator"
	case s.Root != o.Root:
		return "root"
	case s.Count != o.Count:
		return "count"
	case s.CountsDigest != o.CountsDigest:
		return "counts"
	case s.OnGPU != o.OnGPU:
		return "place of the data"
	case s.Fused != o.Fused:
		return "number of collectives enqueued together"
	}
	return ""
}

// Confirms reports whether finishing this collective proves that every rank
// accepted it, and all collectives before it.
func (s *Signature) Confirms() bool {
	return s.OnGPU || !s.Kind.Rooted() && s.Kind != AllToAllV
}

// Chain returns the Digest of this collective, given that of the one before.
func (s *Signature) Chain(previous uint64) uint64 {
	head := uint64(s.Kind) | uint64(s.Type)<<8 | uint64(s.Op)<<16 | uint64(s.Root)<<32 | uint64(s.Fused)<<48
	if s.OnGPU {
		head |= 1 << 24
	}
	return Mix(Mix(previous, head)^s.CountsDigest, uint64(s.Count))
}

// Mix folds a value into a digest. For a given digest, no two values collide.
func Mix(digest, value uint64) uint64 {
	x := (bits.RotateLeft64(digest, 27) ^ value) * 0x9e3779b97f4a7c15
	return (x ^ x>>32) + 0x632be59bd9b4e019
}

// MessageDigest packs what a Send and its Recv must agree on.
func (s *Signature) MessageDigest() uint64 {
	digest := messageDigest(s.Count, s.Type)
	if s.OnGPU {
		digest |= 1
	}
	return digest
}

func messageDigest(count int, typ elem.Type) uint64 { return uint64(count)<<8 | uint64(typ)<<1 }

// SendOf undoes MessageDigest, for a message addressed to the given rank.
func SendOf(digest uint64, to, tag int) Signature {
	return Signature{Kind: Send, Type: elem.Type(digest >> 1 & 0x7f), OnGPU: digest&1 != 0, Root: to, Count: int(digest >> 8), Tag: tag}
}
