package faults

import (
	"os"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/jobtest"
	"github.com/allsum-go/allsum/internal/testenv/shrinktest"
)

func TestMain(m *testing.M) {
	jobtest.Serve(map[string]jobtest.Program{
		"campaign": jobtest.Joined(followPlan),
		"kill":     jobtest.Joined(sumUntilVerdict),
		"shrink":   shrinktest.Program,
		"overhead": jobtest.Joined(timeOverhead),
	})
	os.Exit(m.Run())
}
