// A page with several views runs circuitsvis once.
window.CircuitsVis ??= (() => {
{{ circuitsvis_bundle() }}
return CircuitsVis;
})();
