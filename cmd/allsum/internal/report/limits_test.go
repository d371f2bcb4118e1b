package report

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
)

const savedHead = `{"schema":1,"status":"passed","stages":[],`

// repeated returns a report with an item n times, in which # is its number.
func repeated(before, item, after string, n int) []byte {
	var b bytes.Buffer
	b.WriteString(savedHead + before)
	for i := range n {
		b.WriteString(strings.ReplaceAll(item, "#", fmt.Sprint(i)) + ",")
	}
	return append(b.Bytes()[:b.Len()-1], after+"}"...)
}

func TestReportOverALimitIsRefused(t *testing.T) {
	long := strings.Repeat("x", 600)
	for want, data := range map[string][]byte{
		"65537 hosts, and the limit is 65536": repeated(`"hosts":[`, `{}`, `]`, maxHosts+1),
		"65537 findings":                      repeated(`"findings":[`, `{}`, `]`, maxFindings+1),
		"65 stages":                           repeated(`"stages":[`, `{}`, `]`, maxItems+1),
		"65 kinds of link or more":            repeated(`"links":[`, `{"over":"#"}`, `]`, 2*maxLinkKinds),
		`two hosts are named "a"`:             repeated(`"hosts":[`, `{"name":"a"}`, `]`, 2),
		"limit of 512 bytes":                  repeated(`"hosts":[`, `{"name":"`+long+`"}`, `]`, 1),
		"limit of 64 bytes":                   repeated(`"findings":[`, `{"id":"`+long+`"}`, `]`, 1),
	} {
		if _, err := parse(data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestObjectsAndListItemsAreCounted(t *testing.T) {
	for text, want := range map[string]int{
		`{"a":1,"b":"c"}`:                0,
		`{"a":{"b":1},"c":  {"d":2}}`:    2,
		`{"a":[0,null,"",{"b":[1,2]}]}`:  6,
		`{"times_us":[1,2,3],"a":[0,0]}`: 2,
		`{"a" : [0,0]}`:                  3, // a doubtful key counts as an item
		`{"a":[":",":","a\":a\":a\":"]}`: 3, // no string passes for a key
	} {
		if got := countValues([]byte(text)); got != want {
			t.Errorf("%s has %d values, want %d", text, got, want)
		}
	}
}

func TestTooManyListItemsAreRefusedUndecoded(t *testing.T) {
	results := func(n int) []byte {
		return []byte(`{"schema":1,"status":"passed","collective":"","results":[0` + strings.Repeat(",0", n-1) + "]}")
	}
	if _, err := Parse(results(maxValues)); err != nil {
		t.Errorf("at the limit, got %v", err)
	}
	const want = "it has 6000001 objects and list items, and the limit is 6000000"
	if _, err := Parse(results(maxValues + 1)); err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

// The largest jobs have 16,384 ranks. A 64th of such a report must stay under a 64th
// of the limit, with room to spare.
func TestLargestJobIsWithinTheLimits(t *testing.T) {
	const parts = 64
	single := cluster(16384/parts, 2*14) // its links over TCP and NCCL
	for i := range single.Hosts {
		single.Hosts[i].Facts.GPUs = single.Hosts[i].Facts.GPUs[:4] // as much JSON as one GPU with its port and more routes
	}
	single.GPUHealth = single.GPUHealth[:len(single.Hosts)]
	for _, r := range []*Report{single, withGPUs(cluster(2048/parts, 2*11))} {
		saved := render(t, r.WriteJSON)
		if size := parts * len(saved); size > MaxBytes*3/4 {
			t.Errorf("%d hosts take %d MiB", parts*len(r.Hosts), size>>20)
		}
		if items := parts * countValues([]byte(saved)); items > maxValues/4 {
			t.Errorf("%d hosts have %d objects and list items", parts*len(r.Hosts), items)
		}
	}
}
