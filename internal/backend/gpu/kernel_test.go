package gpu

import (
	"encoding/hex"
	"testing"

	"github.com/allsum-go/allsum/internal/backend/gpu/driver"
)

func TestScalarsAreAlignedToTheirSize(t *testing.T) {
	args := []Arg{{Size: 1, Bits: [2]uint64{0xaa}}, {Size: 16, Bits: [2]uint64{0xbb, 0xcc}}, {Size: 2, Bits: [2]uint64{0xdd}}}
	const want = "aa000000000000000000000000000000" + "bb00000000000000cc00000000000000" + "dd00"
	var got string
	err := new(Device).withParams(driver.Kernel{}, args, func(params []byte) error {
		got = hex.EncodeToString(params)
		return nil
	})
	if err != nil || got != want {
		t.Errorf("the parameters are %s (%v), want %s", got, err, want)
	}
}
