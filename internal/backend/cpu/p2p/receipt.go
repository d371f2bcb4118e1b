package p2p

// wakeEvery is how many receipts over TCP are sent without need, before the background goroutine is
// woken to send the later ones. That costs more than one receipt, and pays only if more messages follow.
const wakeEvery = 8

// sendReceipt tells the peer what has changed. Over TCP that costs as much as a short message. So
// a receipt that is not urgent is left to the background goroutine, if that is about to wake anyway.
func (l *link) sendReceipt() {
	e := l.endpoint
	switch {
	case !l.owesReceipt():
	case l.shared != nil || l.receiptIsUrgent():
		l.flushReceipt()
	case e.background.state == napping:
		e.activate(l)
	default:
		l.flushReceipt()
		l.in.earlyReceipts++
		if l.in.earlyReceipts%wakeEvery == 0 {
			e.unparkBackground() // it then naps for as long as messages keep coming
		}
	}
}

func (l *link) owesReceipt() bool { return l.in.receipt != l.in.sentReceipt }

// receiptIsUrgent reports whether the peer may be waiting for the receipt, or this rank may soon be gone.
func (l *link) receiptIsUrgent() bool {
	e, now, sent := l.endpoint, &l.in.receipt, &l.in.sentReceipt
	asksOrAnswers := now.Wanted != sent.Wanted && now.Wanted != 0 || now.OnNCCL != sent.OnNCCL
	freesMuch := now.Accepted-sent.Accepted >= maxAhead/4 || now.Bytes-sent.Bytes >= uint32(l.window/4)
	return asksOrAnswers || freesMuch || e.cfg.MayExit || e.closing != nil
}

func (l *link) flushReceipt() {
	if l.pipe.SendReceipt(l.in.receipt) {
		l.in.sentReceipt = l.in.receipt
		return
	}
	l.endpoint.activate(l)
	l.endpoint.unparkBackground() // it tries again after each nap
}
