'use strict';

const globals = { Buffer: 'readonly', console: 'readonly', process: 'readonly', setInterval: 'readonly' };

module.exports = [require('@eslint/js').configs.recommended, { languageOptions: { sourceType: 'commonjs', globals } }];
