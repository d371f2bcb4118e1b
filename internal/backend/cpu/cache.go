package cpu

import (
	"github.com/allsum-go/allsum/internal/backend/cpu/schedule"
	"github.com/allsum-go/allsum/internal/coll"
)

// A scheduleCache holds the schedules of recent calls that have one segment, so
// that a repeated short call needs no planning.
type scheduleCache struct {
	entries              [8]cachedSchedule
	lastHit, lastEvicted uint
}

type cachedSchedule struct {
	signature coll.Signature
	inPlace   bool
	short     bool // runShort can run it
	plan      schedule.Plan
	schedule  schedule.Schedule
}

// find returns nil if the call's schedule is not there.
func (cache *scheduleCache) find(c *coll.Call) *cachedSchedule {
	const size = uint(len(cache.entries))
	for n := range size {
		i := (cache.lastHit + n) % size
		entry := &cache.entries[i]
		// These are all the fields that a schedule depends on. Comparing whole signatures is slower.
		s := &entry.signature
		if s.Count == c.Count && s.Kind == c.Kind && s.Type == c.Type && s.Root == c.Root &&
			s.CountsDigest == c.CountsDigest && entry.inPlace == c.InPlace {
			cache.lastHit = i
			return entry
		}
	}
	return nil
}

// addToCache builds the schedule of a call that has one segment, in the place of the oldest.
func (b *Backend) addToCache(c *coll.Call, plan schedule.Plan) *cachedSchedule {
	cache := &b.cache
	cache.lastEvicted = (cache.lastEvicted + 1) % uint(len(cache.entries))
	entry := &cache.entries[cache.lastEvicted]
	entry.signature = c.Signature
	entry.inPlace = c.InPlace
	entry.plan = plan
	b.topology.Build(&entry.schedule, c, &entry.plan, 0)
	b.connect(&entry.schedule)
	entry.short = b.isShort(&entry.schedule)
	return entry
}
