package cpu

import (
	"errors"
	"testing"

	"github.com/allsum-go/allsum/internal/backend/cpu/schedule"
	"github.com/allsum-go/allsum/internal/coll"
	"github.com/allsum-go/allsum/internal/wire"
)

func TestOnlyAWrongDigestSuggestsDamage(t *testing.T) {
	var b Backend
	b.call = &coll.Call{Digest: 7}
	var op schedule.Op
	op.Len = 8
	for digest, damaged := range map[uint64]bool{7: false, 6: true} {
		if err := b.checkHeader(&op, digest, 16); !errors.Is(err, coll.ErrMismatch) || errors.Is(err, wire.ErrWrongDigest) != damaged {
			t.Errorf("digest %d: %v", digest, err)
		}
	}
}
