package schemas

import "slices"

// An evolveField makes one field of the new struct, or passes over one of the old.
type evolveField struct {
	step   evolveStep
	target int
}

const evolveNone = -1

func (c *evolveCompiler) structure(from, to *shape, path evolvePath) evolveStep {
	targets := evolveMatch(from.fields, to.fields)
	at := func(field shapeField) evolvePath { return path + evolvePath("."+field.name) }
	var fields []evolveField // in the order of the old ones
	var removed []shapeField
	for i, old := range from.fields {
		if targets[i] == evolveNone {
			removed = append(removed, old)
			fields = append(fields, evolveField{evolveDrop(c.step(old.shape, old.shape, at(old))), evolveNone})
			continue
		}
		now := to.fields[targets[i]]
		if now.name != old.name {
			c.note(false, "%v renamed to %s", at(old), now.name)
		}
		fields = append(fields, evolveField{c.step(old.shape, now.shape, at(now)), targets[i]})
	}
	for target, added := range to.fields {
		if slices.Contains(targets, target) {
			continue
		}
		if i := slices.IndexFunc(removed, func(old shapeField) bool { return old.text == added.text }); i >= 0 && !added.isNew {
			return c.fail("%v is gone and %[2]s is new, both of type %.200[3]s: tag %[2]s with `featurepipe:\"was=%[4]s\"` to keep the values, or with `featurepipe:\"new\"` to drop them",
				at(removed[i]), added.name, added.text, removed[i].name)
		}
		c.note(true, "%v added", at(added))
		place := slices.IndexFunc(fields, func(f evolveField) bool { return f.target > target })
		if place < 0 {
			place = len(fields)
		}
		fields = slices.Insert(fields, place, evolveField{func(e *evolution) { e.dst = added.appendZero(e.dst) }, target})
	}
	for _, old := range removed {
		if c.drops = true; path.inKey() {
			return c.fail("%v, of type %.200s, cannot be removed, since keys of the map could become equal", at(old), old.text)
		}
		c.note(true, "%v removed", at(old))
	}
	if !slices.IsSorted(slices.DeleteFunc(targets, func(target int) bool { return target == evolveNone })) {
		c.rewrites = true
		return evolveReorder(fields, len(to.fields))
	}
	return func(e *evolution) {
		for _, field := range fields {
			field.step(e)
		}
	}
}

// evolveMatch returns, for each old field, the index of the one that it becomes.
func evolveMatch(from, to []shapeField) []int {
	targets, taken := slices.Repeat([]int{evolveNone}, len(from)), make([]bool, len(to))
	for _, matches := range []func(old, now shapeField) bool{
		// A tag that was stored has done its work, though its old name may be in use again.
		func(old, now shapeField) bool { return old.name == now.name && old.was != "" && old.was == now.was },
		func(old, now shapeField) bool { return old.name == now.was },
		func(old, now shapeField) bool { return old.name == now.name },
		// A release that is rolled back knows nothing of the tag.
		func(old, now shapeField) bool { return old.was == now.name && !now.isNew },
	} {
		for i, old := range from {
			for j, now := range to {
				if targets[i] == evolveNone && !taken[j] && matches(old, now) {
					targets[i], taken[j] = j, true
				}
			}
		}
	}
	return targets
}

func evolveDrop(pass evolveStep) evolveStep {
	return func(e *evolution) {
		length := len(e.dst)
		pass(e)
		e.dst = e.dst[:length]
	}
}

// evolveReorder is for fields whose new names sort in another order.
func evolveReorder(fields []evolveField, count int) evolveStep {
	return func(e *evolution) {
		start, spans := len(e.dst), make([][2]int, count)
		for _, field := range fields {
			from := len(e.dst)
			if field.step(e); field.target != evolveNone {
				spans[field.target] = [2]int{from, len(e.dst)}
			}
		}
		if e.err != nil {
			return
		}
		end := len(e.dst)
		for _, span := range spans {
			e.dst = append(e.dst, e.dst[span[0]:span[1]]...)
		}
		e.dst = append(e.dst[:start], e.dst[end:]...)
	}
}
