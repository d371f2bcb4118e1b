package check

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"testing"

	"github.com/allsum-go/allsum"
	"github.com/allsum-go/allsum/allsumtest"
)

func TestDamagedMessageIsNotBelieved(t *testing.T) {
	sum := crc32.ChecksumIEEE([]byte(`{"Elements":1}`))
	for _, message := range [][]byte{binary.LittleEndian.AppendUint32([]byte(`{"Elements":0}`), sum), {1}} {
		groups := allsumtest.Groups(t, 2)
		sent := groups[1].Start(t.Context(), allsum.AllGatherBytes(new([][]byte), message))
		if _, err := share(t.Context(), groups[0], outcome{}); !errors.Is(err, errDamaged) {
			t.Errorf("%q gives %v", message, err)
		}
		if err := sent.Wait(); err != nil {
			t.Error(err)
		}
	}
}
