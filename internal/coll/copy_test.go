package coll

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestCopyMatchesTheBuiltIn(t *testing.T) {
	const long = 2*copyStep + 7
	original := make([]byte, 2*long)
	_, _ = rand.NewChaCha8([32]byte{}).Read(original) // it cannot fail
	for _, c := range []struct{ dst, src, n int }{
		{0, long, long}, {long, 0, long}, {0, 0, long}, {0, 3, long}, {3, 0, long}, {long - 1, 0, long}, {1, 0, 5}, {0, 1, 0},
	} {
		got, want := bytes.Clone(original), bytes.Clone(original)
		copy(want[c.dst:], want[c.src:][:c.n])
		if n := Copy(got[c.dst:], got[c.src:][:c.n]); n != c.n || !bytes.Equal(got, want) {
			t.Errorf("%+v: copied %d bytes, rightly: %t", c, n, bytes.Equal(got, want))
		}
	}
}
