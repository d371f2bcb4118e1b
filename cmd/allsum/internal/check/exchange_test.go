package check

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"strings"
	"testing"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
	"github.com/allsum-go/allsum/internal/wire"
)

func TestDamagedMessageIsRejected(t *testing.T) {
	sum := crc32.ChecksumIEEE([]byte(`{"Elements":1}`))
	for _, message := range [][]byte{binary.LittleEndian.AppendUint32([]byte(`{"Elements":0}`), sum), {1}} {
		groups := allsumtest.Groups(t, 2)
		sent := groups[1].Start(t.Context(), allsum.AllGatherBytes(new([][]byte), message))
		if _, err := allGather(t.Context(), groups[0], dataResult{}); !errors.Is(err, wire.ErrDamaged) {
			t.Errorf("%q gives %v", message, err)
		}
		if err := sent.Wait(); err != nil {
			t.Error(err)
		}
	}
}

// If each length is possible, then a sum that is too large is no sign of wrong data.
func TestGatherHasASizeLimit(t *testing.T) {
	for length, want := range map[int]string{maxGathered: "the limit is 512 MiB", -1: wire.ErrDamaged.Error()} {
		groups := allsumtest.Groups(t, 2)
		sent := groups[1].Start(t.Context(), allsum.AllGather(make([]int, 2), []int{length}))
		if _, err := gather(t.Context(), groups[0], dataResult{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("a length of %d gives %v", length, err)
		}
		if err := sent.Wait(); err != nil {
			t.Error(err)
		}
	}
}
