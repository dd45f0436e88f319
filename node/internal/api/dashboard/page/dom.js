// Building and updating elements. Strings only ever become text nodes or attribute
// values, so nothing that a user has named can become markup.

// visible replaces control characters, and those that reverse the text around them.
const visible = (text) => String(text).replace(/[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g, '\ufffd');

const shown = (value) => value !== undefined && value !== null && value !== false && value !== '';

function build(create, spec, children) {
  const [tag, ...classes] = spec.split('.');
  const element = create(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  attributes.class = [...classes, attributes.class].filter(Boolean).join(' ');
  for (const [name, value] of Object.entries(attributes)) {
    if (shown(value)) element.setAttribute(name, name === 'title' ? visible(value) : value);
  }
  for (const child of children.flat(Infinity).filter(shown)) {
    element.append(child instanceof Node ? child : visible(child));
  }
  return element;
}

// h('td.number', {title: 'optional attributes'}, children...) makes an HTML element, and s an SVG one.
export const h = (spec, ...children) => build((tag) => document.createElement(tag), spec, children);
export const s = (spec, ...children) => build((tag) => document.createElementNS('http://www.w3.org/2000/svg', tag), spec, children);

// patch makes the children of one element like those of another. It keeps what is
// unchanged, and with it the focus, the selection and how far a table is scrolled.
export function patch(element, model) {
  const wanted = [...model.childNodes];
  wanted.forEach((next, i) => {
    const old = element.childNodes[i];
    if (!old) {
      element.append(next);
    } else if (old.nodeName !== next.nodeName) {
      old.replaceWith(next);
    } else if (old.nodeType === Node.TEXT_NODE) {
      if (old.data !== next.data) old.data = next.data;
    } else if (!old.isEqualNode(next)) {
      for (const name of old.getAttributeNames()) {
        if (!next.hasAttribute(name)) old.removeAttribute(name);
      }
      for (const { name, value } of next.attributes) {
        if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      }
      patch(old, next);
    }
  });
  while (element.childNodes.length > wanted.length) element.lastChild.remove();
}
