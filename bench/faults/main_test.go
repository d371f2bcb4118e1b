package faults

import (
	"os"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/jobtest"
)

func TestMain(m *testing.M) {
	jobtest.Serve(map[string]jobtest.Program{
		"campaign": jobtest.Joined(followPlan),
		"doomed":   jobtest.Joined(sumUntilVerdict),
		"watching": jobtest.Joined(timeWatching),
	})
	os.Exit(m.Run())
}
