package rendezvous

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"slices"
	"strconv"
	"time"

	"github.com/allsum-go/allsum/internal/job/fault"
	"github.com/allsum-go/allsum/internal/wire/auth"
)

const keyPrefix = "allsum/"

// keys is the prefix of one job's keys in the store.
type keys string

func jobKeys(jobID string) keys { return keys(keyPrefix + jobID + "/") }

// attemptKey holds the announcement of the attempt that ranks should join.
func (k keys) attemptKey() string { return string(k) + "attempt" }

// recordKey holds the job record, once the job has formed. See observe.go.
func (k keys) recordKey() string { return string(k) + "running" }

// An attempt is one run of the rendezvous: a job that restarts has several. Its
// keys in the store contain its random id. Their values are signed together with the
// key's name, with a secret that derives from that id and the job's token. So a value
// is valid neither in another attempt, nor under another key of this one.
type attempt struct {
	keys
	id     string
	secret auth.Key
}

// idSize is the length of what rand.Text returns.
const idSize = 26

func newAttempt(k keys, token auth.Key) attempt { return attemptOf(k, token, rand.Text()[:idSize]) }

func attemptOf(k keys, token auth.Key, id string) attempt {
	return attempt{k, id, token.Derive(string(k) + id)}
}

// announcement returns the attempt's id, followed by a signed payload.
func (a attempt) announcement(payload []byte) []byte {
	return append([]byte(a.id), a.secret.Sign("announcement", payload)...)
}

// parseAnnouncement returns the attempt that a value announces, and whether it was
// signed with this token. If it was not, the attempt's key names are right, but its
// coordinator rejects this process's signatures. If the value is no announcement at
// all, the attempt's id is empty.
func parseAnnouncement(k keys, token auth.Key, value []byte) (a attempt, payload []byte, verified bool) {
	if len(value) < idSize+auth.SignatureSize {
		return attempt{}, nil, false
	}
	a = attemptOf(k, token, string(value[:idSize]))
	payload, verified = a.secret.Verify("announcement", value[idSize:])
	return a, payload, verified
}

func (a attempt) key(name string) string { return string(a.keys) + a.id + "/" + name }

func (a attempt) logKey() string            { return a.key("log") }     // the ranks append entries
func (a attempt) missingKey() string        { return a.key("missing") } // who has not joined yet, as text
func (a attempt) tableKey() string          { return a.key("table") }   // see table.go
func (a attempt) acksKey() string           { return a.key("heard") }   // counts the replies that were read
func (a attempt) replyKey(id string) string { return a.key("reply/" + id) }
func (a attempt) cacheKey(rank int) string  { return a.key("cache/" + strconv.Itoa(rank)) } // see hostcache.go

// An entry is one line of an attempt's log. The JSON names are part of the format
// that all versions share.
type entry struct {
	Request *JoinRequest `json:"Card,omitempty"`
	Quit    *quit        `json:",omitempty"`
	// WrongToken is the rank of a process that has another token. Such an entry cannot
	// be verified, so it only adds a hint to the message if that rank stays missing.
	WrongToken *int `json:"Outsider,omitempty"`
}

// A quit says that a rank will wait no longer.
type quit struct {
	Rank     int
	Waited   time.Duration
	Canceled bool
}

// A reply is the coordinator's answer to one join request.
type reply struct {
	Fault  *fault.Fault `json:",omitempty"` // nil if the job has formed
	Reader *int         `json:",omitempty"` // the rank that reads the table for the requester's host
}

// line returns an entry as it is appended to the log. It starts with a newline, in
// case another client of the store has left half a line there.
func (a attempt) line(e entry) []byte {
	return slices.Concat([]byte("\n"), a.secret.Sign(a.logKey(), encode(e)), []byte("\n"))
}

// maxLine is many times the length of the longest join request.
const maxLine = 16 << 10

// entries calls yield with each well-formed entry of a log. Of an entry whose
// signature is wrong, only the field WrongToken is kept.
func (a attempt) entries(log []byte, yield func(entry)) {
	for line := range bytes.SplitSeq(log, []byte{'\n'}) {
		if len(line) <= auth.SignatureSize || len(line) > maxLine {
			continue
		}
		var e entry
		if json.Unmarshal(line[auth.SignatureSize:], &e) != nil {
			continue
		}
		if _, ok := a.secret.Verify(a.logKey(), line); !ok {
			e = entry{WrongToken: e.WrongToken}
		}
		yield(e)
	}
}

func encode[T entry | reply](value T) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // these types hold nothing that JSON cannot encode
	}
	return data
}
