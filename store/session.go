package store

import "errors"

// A session is one client as a table sees it. The table's lock guards it.
type session struct {
	replies [][]byte // not yet sent
	onWake  func()   // called when a wait ends; must not block

	// The pending wait, if unreleased > 0.
	list       waitlist
	keys       []string
	unreleased int // how many of the keys the list has not released yet
}

func (s *session) reply(b []byte)      { s.replies = append(s.replies, b) }
func (s *session) replyStatus(b byte)  { s.reply([]byte{b}) }
func (s *session) replyNumber(n int64) { s.reply(appendNumber(nil, n)) }

func (s *session) replyBlob(b []byte) {
	s.replyNumber(int64(len(b)))
	s.reply(b)
}

// wait queues a reply once the list has released all the keys.
func (s *session) wait(list waitlist, keys []string) error {
	if s.unreleased > 0 {
		return errors.New("a second wait on one connection")
	}
	if len(keys) == 0 {
		s.replyStatus(replyReady)
		return nil
	}
	s.list, s.keys = list, keys
	for _, key := range keys {
		if list[key] == nil {
			list[key] = map[*session]bool{}
		}
		if !list[key][s] {
			list[key][s] = true
			s.unreleased++
		}
	}
	return nil
}

// stopWaiting drops the pending wait, if any, unanswered.
func (s *session) stopWaiting() {
	for _, key := range s.keys {
		delete(s.list[key], s)
		if len(s.list[key]) == 0 {
			delete(s.list, key)
		}
	}
	s.keys = nil
	s.unreleased = 0
}

// A waitlist holds sessions by the keys that they wait for, so that a write
// costs no more than the waiters of its own key.
type waitlist map[string]map[*session]bool

// release answers the sessions that were waiting for no other key.
func (l waitlist) release(key string) {
	for s := range l[key] {
		s.unreleased--
		if s.unreleased == 0 {
			s.keys = nil
			s.replyStatus(replyReady)
			s.onWake()
		}
	}
	delete(l, key)
}
